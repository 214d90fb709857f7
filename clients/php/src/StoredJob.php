<?php

declare(strict_types=1);

namespace Jobgate;

use DateTimeImmutable;

/** A job as the gateway shows it. The payload, metadata, progress and result are plain data. */
final class StoredJob
{
    /**
     * @param list<array{attempt: int, code: string, message: ?string, trace: ?string, at: string}> $errors
     * @param array<string, mixed> $metadata
     */
    public function __construct(
        public readonly string $id,
        public readonly string $queue,
        public readonly string $type,
        public readonly int $version,
        public readonly string $state,
        public readonly int $priority,
        public readonly int $attempt,
        #[JsonName('max_attempts')] public readonly int $maxAttempts,
        #[JsonName('timeout_seconds')] public readonly ?float $timeoutSeconds,
        #[JsonName('unique_key')] public readonly ?string $uniqueKey,
        public readonly ?string $group,
        #[JsonName('created_at')] public readonly DateTimeImmutable $createdAt,
        #[JsonName('run_at')] public readonly DateTimeImmutable $runAt,
        #[JsonName('expires_at')] public readonly ?DateTimeImmutable $expiresAt,
        #[JsonName('started_at')] public readonly ?DateTimeImmutable $startedAt,
        #[JsonName('finished_at')] public readonly ?DateTimeImmutable $finishedAt,
        public readonly array $errors,
        public readonly mixed $payload = null,
        public readonly array $metadata = [],
        public readonly mixed $progress = null,
        public readonly mixed $result = null,
        public readonly int $cost = 1,
        #[JsonName('waiting_for')] public readonly ?string $waitingFor = null,
    ) {
    }
}
