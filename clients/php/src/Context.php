<?php

declare(strict_types=1);

namespace Jobgate;

use DateTimeImmutable;
use Jobgate\Exception\Interrupted;
use Jobgate\Internal\Lease;

/** What a handler may know of its job, and do with it. It is the handler's optional second parameter. */
final class Context
{
    public readonly string $id;
    public readonly string $queue;
    public readonly string $type;
    public readonly int $version;
    /** @var array<string, mixed> */
    public readonly array $metadata;
    public readonly int $attempt;
    public readonly int $maxAttempts;
    public readonly ?string $group;
    public readonly ?string $traceparent;
    public readonly ?float $timeoutSeconds;
    public readonly DateTimeImmutable $createdAt;
    public readonly ?string $workflowId;
    public readonly ?string $step;

    /** @var list<array<string, mixed>> */
    private array $enqueued = [];
    /** @var array<string, list<array<string, mixed>>> */
    private array $added = [];

    /** @internal */
    public function __construct(private readonly Lease $lease)
    {
        $job = $lease->job;
        $this->id = $job['id'];
        $this->queue = $job['queue'];
        $this->type = $job['type'];
        $this->version = $job['version'];
        $this->metadata = $job['metadata'];
        $this->attempt = $job['attempt'];
        $this->maxAttempts = $job['max_attempts'];
        $this->group = $job['group'];
        $this->traceparent = $job['traceparent'];
        $this->timeoutSeconds = $job['timeout_seconds'] ?? null;
        $this->createdAt = new DateTimeImmutable($job['created_at']);
        $this->workflowId = $job['workflow']['id'] ?? null;
        $this->step = $job['workflow']['step'] ?? null;
    }

    /** True once the job was cancelled, has run past its time limit, or no longer belongs to this worker. */
    public function isCancelled(): bool
    {
        return $this->lease->interruption() !== null;
    }

    /** @throws Interrupted if `isCancelled()`. */
    public function throwIfCancelled(): void
    {
        if ($interruption = $this->lease->interruption()) {
            throw $interruption;
        }
    }

    /** Reports any JSON value of up to 16 KiB. The latest one is sent in the background. */
    public function progress(mixed $value): void
    {
        $this->lease->report($value);
    }

    /** Adds a line to the job's history, at debug, info, warning or error. It never blocks or throws. */
    public function log(mixed $message, mixed $level = 'info'): void
    {
        $this->lease->log($message, $level);
    }

    /** Enqueues a job together with this job's ack, and so only if the handler returns. It takes what Client's does. */
    public function enqueue(object|string $job, mixed $payload = null, mixed ...$options): void
    {
        $this->enqueued[] = (new NewJob($job, $payload, ...$options))->fields;
    }

    /**
     * The same for jobs of this job's workflow, in its own step or in one that comes after it.
     *
     * @param iterable<object> $jobs Each is a NewJob, or an object of a class marked with #[Job].
     */
    public function addToStep(string $step, iterable $jobs): void
    {
        $this->added[$step] = [...$this->added[$step] ?? [], ...NewJob::fieldsOfEach($jobs)];
    }

    /**
     * @internal
     * @return array<string, mixed> The fields of the ack that carry new jobs.
     */
    public function followUps(): array
    {
        return array_filter(['enqueue' => $this->enqueued, 'add' => $this->added ? (object) $this->added : null]);
    }
}
