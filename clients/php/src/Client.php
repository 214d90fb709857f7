<?php

declare(strict_types=1);

namespace Jobgate;

use Jobgate\Exception\JobFailed;
use Jobgate\Exception\JobgateException;
use Jobgate\Exception\OutcomeUnknown;
use Jobgate\Exception\WaitTimeout;
use Jobgate\Internal\Clock;
use Jobgate\Internal\Dehydrator;
use Jobgate\Internal\Durable;
use Jobgate\Internal\Hydrator;
use Jobgate\Internal\Transport;
use SensitiveParameter;

/** A producer. It keeps no connection open, so it needs no closing and survives a fork. */
final class Client
{
    private const POLL_SECONDS = 20;
    private const FINISHED = ['succeeded', 'failed', 'cancelled'];

    private readonly Transport $transport;

    /**
     * The first three default to JOBGATE_URL, JOBGATE_KEY and JOBGATE_TENANT.
     *
     * @param string|list<string>|null $url One gateway or several, as a list or with commas.
     * @param float $requestSeconds How long one request may take, beyond any wait that it asks for.
     * @param float $retrySeconds How long to keep trying while no gateway answers.
     */
    public function __construct(
        string|array|null $url = null,
        #[SensitiveParameter] ?string $key = null,
        ?string $tenant = null,
        float $requestSeconds = 10,
        float $retrySeconds = 30,
    ) {
        $this->transport = new Transport($url, $key, $tenant, $requestSeconds, $retrySeconds);
    }

    /**
     * Returns once the job is stored. A retry after a lost reply makes no second job.
     *
     * @param object|string $job An object of a class marked with #[Job], or the name of a type.
     * @param mixed ...$options The named arguments of NewJob.
     */
    public function enqueue(object|string $job, mixed $payload = null, mixed ...$options): Enqueued
    {
        $fields = (new NewJob($job, $payload, ...$options))->fields;
        $key = $fields['idempotency_key'] = self::keyOrRandom($fields['idempotency_key'] ?? null);
        return Hydrator::make(Enqueued::class, $this->postOnce('/v1/jobs', $key, $fields));
    }

    /**
     * Stores up to 1,000 jobs, all or none.
     *
     * @param iterable<object> $jobs Each is a NewJob, or an object of a class marked with #[Job].
     * @return list<Enqueued>
     */
    public function enqueueMany(iterable $jobs, string|int|null $idempotencyKey = null): array
    {
        return $this->postBatch('/v1/jobs/batch', $jobs, $idempotencyKey);
    }

    public function get(Enqueued|string $job): StoredJob
    {
        return Hydrator::make(StoredJob::class, $this->transport->send('GET', self::jobPath($job)));
    }

    /** Returns the job once it has succeeded, failed or been cancelled. */
    public function wait(Enqueued|string $job, float $timeoutSeconds = INF): StoredJob
    {
        return Hydrator::make(StoredJob::class, $this->waitFor(self::jobPath($job), $timeoutSeconds));
    }

    /**
     * Waits for the job's result, which is plain data.
     *
     * @throws JobFailed if the job fails or is cancelled.
     */
    public function result(Enqueued|string $job, float $timeoutSeconds = INF): mixed
    {
        $finished = $this->wait($job, $timeoutSeconds);
        return $finished->state === 'succeeded' ? $finished->result : throw new JobFailed($finished);
    }

    /**
     * Yields the job's entries, oldest first. With `follow`, it goes on until the job has finished.
     *
     * @return iterable<HistoryEntry>
     */
    public function history(Enqueued|string $job, bool $follow = false, float $timeoutSeconds = INF): iterable
    {
        [$deadline, $cursor] = [Clock::now() + $timeoutSeconds, null];
        do {
            $wait = $follow ? max(0, min(self::POLL_SECONDS, $deadline - Clock::now())) : 0;
            $query = ['cursor' => $cursor, 'wait_seconds' => sprintf('%.3F', $wait)];
            $path = self::jobPath($job, 'history') . '?' . http_build_query($query, arg_separator: '&');
            $page = $this->transport->send('GET', $path, waitSeconds: $wait);
            foreach ($page['entries'] as $entry) {
                yield Hydrator::make(HistoryEntry::class, $entry);
            }
            if ($page['finished'] || (!$follow && $page['entries'] === [])) {
                return;
            }
            $cursor = $page['next_cursor'];
        } while (!$follow || Clock::now() < $deadline);
        $id = is_string($job) ? $job : $job->id;
        throw new WaitTimeout('wait_timeout', "$id has not finished after $timeoutSeconds s.");
    }

    /** Cancels a waiting job at once, and asks a running one to stop. */
    public function cancel(Enqueued|string $job): StoredJob
    {
        return Hydrator::make(StoredJob::class, $this->transport->send('POST', self::jobPath($job, 'cancel')));
    }

    /** Ends the job's `waitFor($name)`, now or when it gets there. The first value for a name stands. */
    public function signal(Enqueued|string $job, string $name, mixed $value = null): Signalled
    {
        $path = self::jobPath($job, 'signals', Durable::checkedName($name));
        $body = ['value' => Dehydrator::data($value, '/value')];
        return Hydrator::make(Signalled::class, $this->transport->send('POST', $path, $body));
    }

    /**
     * Stores a workflow, whole or not at all.
     *
     * @param array<string, NewStep> $steps By name.
     * @param array<string, mixed>|null $metadata
     */
    public function submitWorkflow(
        array $steps,
        ?string $name = null,
        ?array $metadata = null,
        ?float $keepSeconds = null,
        string|int|null $idempotencyKey = null,
    ): Workflow {
        $key = self::keyOrRandom($idempotencyKey);
        return Hydrator::make(Workflow::class, $this->postOnce('/v1/workflows', $key, [
            'steps' => (object) array_map(static fn (NewStep $step): array => $step->fields, $steps),
            'name' => $name,
            'metadata' => Dehydrator::data($metadata, '/metadata'),
            'keep_seconds' => $keepSeconds,
            'idempotency_key' => $key,
        ]));
    }

    /**
     * Adds up to 1,000 jobs to a step that is open.
     *
     * @param iterable<object> $jobs
     * @return list<Enqueued>
     */
    public function addToStep(
        Workflow|string $workflow,
        string $step,
        iterable $jobs,
        string|int|null $idempotencyKey = null,
    ): array {
        return $this->postBatch(self::workflowPath($workflow, 'steps', $step, 'jobs'), $jobs, $idempotencyKey);
    }

    /** Says that an open step has all of its jobs, so that it can end. */
    public function closeStep(Workflow|string $workflow, string $step): Workflow
    {
        $path = self::workflowPath($workflow, 'steps', $step, 'close');
        return Hydrator::make(Workflow::class, $this->transport->send('POST', $path));
    }

    public function getWorkflow(Workflow|string $workflow): Workflow
    {
        return Hydrator::make(Workflow::class, $this->transport->send('GET', self::workflowPath($workflow)));
    }

    /** Returns the workflow once it has succeeded, failed or been cancelled. */
    public function waitForWorkflow(Workflow|string $workflow, float $timeoutSeconds = INF): Workflow
    {
        return Hydrator::make(Workflow::class, $this->waitFor(self::workflowPath($workflow), $timeoutSeconds));
    }

    /**
     * Yields the state and the result of each job, of one step or of all. It reads a page at a time.
     *
     * @return iterable<WorkflowResult>
     */
    public function workflowResults(Workflow|string $workflow, ?string $step = null): iterable
    {
        $cursor = null;
        do {
            $query = http_build_query(['step' => $step, 'cursor' => $cursor], arg_separator: '&');
            $page = $this->transport->send('GET', self::workflowPath($workflow, 'results') . "?$query");
            foreach ($page['results'] as $result) {
                yield Hydrator::make(WorkflowResult::class, $result);
            }
        } while ($cursor = $page['next_cursor']);
    }

    public function cancelWorkflow(Workflow|string $workflow): Workflow
    {
        return Hydrator::make(Workflow::class, $this->transport->send('POST', self::workflowPath($workflow, 'cancel')));
    }

    /**
     * A group's settings and counts, and what holds it back, with the gateway's own field names.
     *
     * @return array<string, mixed>
     */
    public function getGroup(string $queue, string|int $group): array
    {
        return $this->transport->send('GET', self::groupPath($queue, $group));
    }

    /**
     * Replaces a group's own limits. For one that is left out, the queue's holds.
     *
     * @param array{jobs: int, per_seconds: int|float}|null $groupRateLimit
     * @return array<string, mixed>
     */
    public function setGroup(
        string $queue,
        string|int $group,
        ?int $groupRunning = null,
        ?int $groupConcurrency = null,
        ?array $groupRateLimit = null,
    ): array {
        return $this->transport->send('PUT', self::groupPath($queue, $group), [
            'group_running' => $groupRunning,
            'group_concurrency' => $groupConcurrency,
            'group_rate_limit' => $groupRateLimit,
        ]);
    }

    /** @return array<string, mixed> */
    public function pauseGroup(string $queue, string|int $group): array
    {
        return $this->transport->send('POST', self::groupPath($queue, $group, 'pause'));
    }

    /** @return array<string, mixed> */
    public function resumeGroup(string $queue, string|int $group): array
    {
        return $this->transport->send('POST', self::groupPath($queue, $group, 'resume'));
    }

    /**
     * Calls any other route, with the gateway's own field names. A POST that may have arrived is not sent again.
     *
     * @param array<string, mixed>|null $body
     * @return array<string, mixed>
     */
    public function request(string $method, string $path, ?array $body = null): array
    {
        if (!str_starts_with($path, '/')) {
            // Joined to the URL, it would become part of the host's name.
            throw new JobgateException('invalid_value', 'A path must start with a slash, as in /v1/queues.');
        }
        $method = strtoupper($method);
        return $this->transport->send($method, $path, $body, repeatable: $method !== 'POST');
    }

    /**
     * @param iterable<object> $jobs
     * @return list<Enqueued>
     */
    private function postBatch(string $path, iterable $jobs, string|int|null $givenKey): array
    {
        $key = self::keyOrRandom($givenKey);
        if (preg_match('/[^ -~]/', $key)) {
            throw new JobgateException('invalid_value', "A batch's idempotencyKey may hold only printable ASCII.");
        }
        $fields = NewJob::fieldsOfEach($jobs);
        if ($fields === []) {
            return [];
        }
        $header = 'Idempotency-Key: "' . addcslashes($key, '"\\') . '"'; // quoted, so that spaces at its ends count
        $receipts = $this->postOnce($path, $key, ['jobs' => $fields], [$header])['jobs'];
        return array_map(static fn (array $receipt): Enqueued => Hydrator::make(Enqueued::class, $receipt), $receipts);
    }

    /**
     * Sends a call that carries this idempotency key, and tells the caller the key if the outcome is unknown.
     *
     * @param array<string, mixed> $body
     * @param list<string> $headers
     * @return array<string, mixed>
     */
    private function postOnce(string $path, string $key, array $body, array $headers = []): array
    {
        try {
            return $this->transport->send('POST', $path, $body, $headers);
        } catch (OutcomeUnknown $unknown) {
            $unknown->idempotencyKey = $key;
            throw $unknown;
        }
    }

    /** @return array<string, mixed> */
    private function waitFor(string $path, float $timeoutSeconds): array
    {
        $deadline = Clock::now() + $timeoutSeconds;
        do {
            $wait = max(0, min(self::POLL_SECONDS, $deadline - Clock::now()));
            $found = $this->transport->send('GET', sprintf('%s?wait_seconds=%.3F', $path, $wait), waitSeconds: $wait);
            if (in_array($found['state'], self::FINISHED, true)) {
                return $found;
            }
        } while (Clock::now() < $deadline);
        throw new WaitTimeout('wait_timeout', "{$found['id']} is still {$found['state']} after $timeoutSeconds s.");
    }

    private static function keyOrRandom(string|int|null $key): string
    {
        return (string) $key === '' ? bin2hex(random_bytes(16)) : (string) $key;
    }

    private static function workflowPath(Workflow|string $workflow, string ...$rest): string
    {
        return Transport::path('workflows', is_string($workflow) ? $workflow : $workflow->id, ...$rest);
    }

    private static function groupPath(string $queue, string|int $group, string ...$rest): string
    {
        if (in_array($group, ['', '.', '..'], true)) {
            // curl would resolve the dots, and call another route.
            throw new JobgateException('invalid_value', "A URL cannot name the group \"$group\".");
        }
        return Transport::path('queues', $queue, 'groups', (string) $group, ...$rest);
    }

    private static function jobPath(Enqueued|string $job, string ...$rest): string
    {
        return Transport::path('jobs', is_string($job) ? $job : $job->id, ...$rest);
    }
}
