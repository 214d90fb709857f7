<?php

declare(strict_types=1);

namespace Jobgate;

/** A workflow's step as the gateway shows it. */
final class Step
{
    /**
     * @param list<string> $after
     * @param array<string, int> $counts Of its jobs, by state.
     * @param list<string>|null $jobIds In the order sent. Only `submitWorkflow` gives them.
     * @param list<string> $startedBy With `failed`: the steps whose failure started this one.
     */
    public function __construct(
        public readonly string $state,
        public readonly array $after,
        public readonly string $when,
        public readonly bool $open,
        public readonly array $counts,
        #[JsonName('error_code')] public readonly ?string $errorCode,
        #[JsonName('job_ids')] public readonly ?array $jobIds,
        #[JsonName('allows_retry')] public readonly bool $allowsRetry = false,
        #[JsonName('started_by')] public readonly array $startedBy = [],
    ) {
    }
}
