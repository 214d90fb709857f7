<?php

declare(strict_types=1);

namespace Jobgate;

use DateTimeImmutable;
use Jobgate\Exception\Interrupted;
use Jobgate\Exception\WaitTimeout;
use Jobgate\Internal\Durable;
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
    /** @var array<string, mixed> What this run and earlier ones have saved, as plain data. Only read it. */
    public array $checkpoints;

    private readonly Durable $durable;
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
        $this->checkpoints = $job['checkpoints'] ?? [];
        $this->durable = new Durable($lease, $this->checkpoints);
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

    /** Saves a value in place of any earlier one, and returns once it is committed. */
    public function checkpoint(string $name, mixed $value): void
    {
        $this->durable->checkpoint($name, $value);
    }

    /**
     * Runs the function and saves its result, unless an earlier run has. Every run gets the saved result.
     *
     * @template T of object
     * @param class-string<T>|null $returns The class to read it as. Without one it is plain data.
     * @return ($returns is null ? mixed : T)
     */
    public function once(string $name, callable $function, ?string $returns = null): mixed
    {
        return $this->durable->once($name, $function(...), $returns);
    }

    /** Gives the job back until that long after the first time that it came here. It uses no attempt. */
    public function sleep(string $name, float $seconds): void
    {
        $this->durable->sleep($name, $seconds);
    }

    /**
     * Gives the job back until the signal comes, and returns its value.
     *
     * @template T of object
     * @param class-string<T>|null $returns
     * @return ($returns is null ? mixed : T)
     * @throws WaitTimeout if it has not come in time, and then in every later run.
     */
    public function waitFor(string $name, float $timeoutSeconds, ?string $returns = null): mixed
    {
        return $this->durable->waitFor($name, $timeoutSeconds, $returns);
    }

    /** Enqueues a job together with this job's ack, and so only if the handler returns. It takes what Client's does. */
    public function enqueue(object|string $job, mixed $payload = null, mixed ...$options): void
    {
        $this->refuseInOnce();
        $this->enqueued[] = (new NewJob($job, $payload, ...$options))->fields;
    }

    /**
     * The same for jobs of this job's workflow, in its own step or in one that comes after it.
     *
     * @param iterable<object> $jobs Each is a NewJob, or an object of a class marked with #[Job].
     */
    public function addToStep(string $step, iterable $jobs): void
    {
        $this->refuseInOnce();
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

    private function refuseInOnce(): void
    {
        $this->durable->refuseInOnce('put jobs on the ack', 'a later run would skip it');
    }
}
