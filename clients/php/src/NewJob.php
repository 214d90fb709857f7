<?php

declare(strict_types=1);

namespace Jobgate;

use DateTimeInterface;
use Jobgate\Exception\JobgateException;
use Jobgate\Internal\Dehydrator;

/** One job to enqueue, with its options. They are the gateway's enqueue fields, in camelCase. */
final class NewJob
{
    /**
     * @internal
     * @var array<string, mixed> The job as the gateway takes it.
     */
    public readonly array $fields;

    /**
     * @param object|string $job An object of a class marked with #[Job], or the name of a type.
     * @param mixed $payload Only with the name of a type, as is `$version`.
     * @param array<string, mixed>|null $metadata
     */
    public function __construct(
        object|string $job,
        mixed $payload = null,
        ?int $version = null,
        ?string $queue = null,
        ?array $metadata = null,
        ?int $priority = null,
        ?float $delaySeconds = null,
        ?DateTimeInterface $runAt = null,
        ?DateTimeInterface $expiresAt = null,
        ?int $maxAttempts = null,
        ?float $timeoutSeconds = null,
        string|int|null $idempotencyKey = null,
        string|int|null $uniqueKey = null,
        ?string $uniqueWhile = null,
        ?string $onDuplicate = null,
        ?float $maxDelaySeconds = null,
        string|int|null $group = null,
        ?bool $requireWorker = null,
        ?float $uniqueForSeconds = null,
        ?int $cost = null,
    ) {
        if (is_object($job) && ($payload !== null || $version !== null)) {
            throw new JobgateException('invalid_value', 'A job object is its own payload, and has its own version.');
        }
        $kind = is_object($job) ? Job::of($job::class) : new Job($job, $version ?? 1);
        $fields = [
            'type' => $kind->type,
            'version' => $kind->version,
            'payload' => is_object($job) ? Dehydrator::job($job) : Dehydrator::data($payload, '/payload'),
            'queue' => $queue ?? $kind->queue,
            'metadata' => Dehydrator::data($metadata, '/metadata'),
            'priority' => $priority,
            'delay_seconds' => $delaySeconds,
            'run_at' => Dehydrator::data($runAt, '/run_at'),
            'expires_at' => Dehydrator::data($expiresAt, '/expires_at'),
            'max_attempts' => $maxAttempts,
            'timeout_seconds' => $timeoutSeconds,
            'idempotency_key' => self::keyText($idempotencyKey),
            'unique_key' => self::keyText($uniqueKey),
            'unique_while' => $uniqueWhile,
            'unique_for_seconds' => $uniqueForSeconds,
            'on_duplicate' => $onDuplicate,
            'max_delay_seconds' => $maxDelaySeconds,
            'group' => self::keyText($group),
            'cost' => $cost,
            'require_worker' => $requireWorker,
        ];
        $this->fields = array_filter($fields, static fn (mixed $value): bool => $value !== null);
    }

    /**
     * @internal
     * @param iterable<object> $jobs Each is a NewJob, or an object of a class marked with #[Job].
     * @return list<array<string, mixed>>
     */
    public static function fieldsOfEach(iterable $jobs): array
    {
        $each = static fn (object $job): array => ($job instanceof self ? $job : new self($job))->fields;
        return array_map($each, iterator_to_array($jobs, false));
    }

    /** Keys are sent as strings, because the gateway refuses the number 0, which may also mean no key. */
    private static function keyText(string|int|null $key): ?string
    {
        return $key === null ? null : (string) $key;
    }
}
