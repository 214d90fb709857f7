<?php

declare(strict_types=1);

namespace Jobgate;

use DateTimeImmutable;

/** One thing that happened to a job. The fields that its kind lacks are null. */
final class HistoryEntry
{
    /** @param array{code: string, message: ?string, trace: ?string}|null $error */
    public function __construct(
        public readonly string $kind,
        public readonly DateTimeImmutable $at,
        public readonly ?int $attempt = null,
        #[JsonName('worker_id')] public readonly ?string $workerId = null,
        public readonly ?string $level = null,
        public readonly ?string $message = null,
        public readonly ?array $error = null,
        #[JsonName('run_at')] public readonly ?DateTimeImmutable $runAt = null,
        #[JsonName('key_name')] public readonly ?string $keyName = null,
        #[JsonName('payload_changed')] public readonly ?bool $payloadChanged = null,
        #[JsonName('from_queue')] public readonly ?string $fromQueue = null,
        #[JsonName('to_queue')] public readonly ?string $toQueue = null,
        public readonly ?string $type = null,
        public readonly ?int $version = null,
        public readonly ?string $name = null,
        public readonly mixed $value = null,
        #[JsonName('waiting_for')] public readonly ?string $waitingFor = null,
        #[JsonName('from_start')] public readonly ?bool $fromStart = null,
    ) {
    }
}
