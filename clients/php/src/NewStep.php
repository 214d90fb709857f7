<?php

declare(strict_types=1);

namespace Jobgate;

/** A step of a new workflow: its jobs, and when they may start. */
final class NewStep
{
    /**
     * @internal
     * @var array<string, mixed> The step as the gateway takes it.
     */
    public readonly array $fields;

    /**
     * @param iterable<object> $jobs Each is a NewJob, or an object of a class marked with #[Job].
     * @param list<string> $after The steps that must end first.
     * @param string $when What must be true of those: `succeeded`, `failed` or `finished`.
     * @param bool $open Whether a producer will add more jobs, and then close the step.
     * @param bool $allowsRetry With `failed`: whether the jobs whose failure starts this step may still be retried.
     */
    public function __construct(
        iterable $jobs = [],
        array $after = [],
        string $when = 'succeeded',
        bool $open = false,
        ?float $openSeconds = null,
        bool $allowsRetry = false,
    ) {
        $this->fields = [
            'jobs' => NewJob::fieldsOfEach($jobs),
            'after' => array_values($after),
            'when' => $when,
            'open' => $open,
            'open_seconds' => $openSeconds,
            'allows_retry' => $allowsRetry,
        ];
    }
}
