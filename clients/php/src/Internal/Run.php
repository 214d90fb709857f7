<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;
use Jobgate\Context;
use Jobgate\Exception\ApiError;
use Jobgate\Exception\JobgateException;
use Throwable;

/** @internal One run of a worker: reserving a job, calling its handler and settling it, again and again. */
final class Run
{
    /** PHP reads on through a signal, so this is also how long an idle worker takes to stop. */
    private const POLL_SECONDS = 2;

    private readonly RenewerProcess $renewer;
    private readonly StopSignals $signals;
    private bool $stopping = false;
    private bool $answered = false;
    private int $successes = 0;

    /** @param array<string, mixed> $reserve The fields of each reserve call. */
    public function __construct(
        private readonly Transport $transport,
        private readonly Handlers $handlers,
        private readonly array $reserve,
        private readonly bool $stopWhenEmpty,
        private readonly Closure $log,
    ) {
        $this->renewer = new RenewerProcess($transport);
        $this->signals = new StopSignals($this->stop(...), StopSignals::endThisProcess(...));
    }

    public function stop(): void
    {
        $this->stopping = true;
    }

    public function untilDone(int $maxJobs, float $sleep): int
    {
        try {
            $this->signals->during(fn () => $this->takeJobs($maxJobs, $sleep));
        } finally {
            $this->renewer->stop();
            $this->sayGoodbye();
        }
        return $this->successes;
    }

    private function takeJobs(int $maxJobs, float $sleep): void
    {
        for ($taken = 0; $taken < $maxJobs && !$this->stopping;) {
            $this->renewer->ensureRunning();
            $job = $this->reserveOne();
            if ($job !== null) {
                $this->stopping ? $this->settle($job, Settlement::release()) : $this->work($job);
                if (++$taken < $maxJobs && !$this->stopping) {
                    Clock::sleep($sleep);
                }
            } elseif ($this->stopWhenEmpty) {
                return;
            }
        }
    }

    /**
     * Waits for a gateway that is away, unless the run is meant to end.
     *
     * @return array<string, mixed>|null
     */
    private function reserveOne(): ?array
    {
        $wait = $this->stopWhenEmpty ? 0 : self::POLL_SECONDS;
        $body = $this->reserve + ['wait_seconds' => $wait];
        for ($failures = 1; !$this->stopping; $failures++) {
            try {
                $reserved = $this->transport->send('POST', '/v1/reserve', $body, waitSeconds: $wait, retrySeconds: 0);
                $this->answered = true;
                return $reserved['jobs'][0] ?? null;
            } catch (JobgateException $error) {
                $awaySince ??= Clock::now();
                if (!$this->mayPass($error) || ($this->stopWhenEmpty && $this->isOutOfPatience($awaySince))) {
                    throw $error;
                }
                if ($failures === 1) {
                    ($this->log)(Transport::isTurnedAway($error)
                        ? "jobgate: The gateway answered $error->errorCode, so the worker will try again."
                        : "jobgate: {$error->getMessage()} Trying again.");
                }
                Clock::sleep(Clock::backoffSeconds($failures));
            }
        }
        return null;
    }

    /** Before any gateway has answered, a reply from something else means that the URL is wrong. */
    private function mayPass(JobgateException $error): bool
    {
        return $error instanceof ApiError
            ? $error->status >= 500 || ($this->answered && Transport::isOutage($error))
            : Transport::isOutage($error);
    }

    /** @param array<string, mixed> $job */
    private function work(array $job): void
    {
        $this->renewer->ensureRunning();
        $lease = new Lease($job, $this->transport, $this->renewer);
        $attempt = fn (): Settlement => $this->signals->heardDuring(
            fn (): Settlement => $this->callHandler($lease),
            $job['timeout_seconds'] ?? null,
        );
        $this->finish($lease, LastWords::during($attempt, function (Settlement $settlement) use ($lease): void {
            $this->stop();
            $this->finish($lease, $settlement);
            $this->sayGoodbye();
        }));
    }

    private function callHandler(Lease $lease): Settlement
    {
        $context = new Context($lease);
        try {
            $result = $lease->withinTimeLimit(fn (): mixed => $this->handlers->call($lease->job['payload'], $context));
            return Settlement::afterReturn($result, $context);
        } catch (Throwable $error) {
            return Settlement::afterError($error);
        }
    }

    private function finish(Lease $lease, Settlement $settlement): void
    {
        [$job, $lostBy] = [$lease->job, $lease->end()];
        $lostBy === null
            ? $this->settle($job, $lease->suspension ? ($lease->suspension)() : $settlement, $lease->lines)
            : $this->warnOf($job, "was given up with $lostBy");
    }

    /** @param array<string, mixed> $job */
    private function settle(array $job, Settlement $settlement, ?LogLines $lines = null): void
    {
        $verb = $settlement->verb;
        if ($verb === 'fail') {
            // Only the code is logged, because an exception's text may quote a sensitive payload.
            $this->warnOf($job, 'failed with ' . Json::encode($settlement->fields['error']['code']));
        }
        try {
            $send = fn (string $verb, array $fields) => $this->sendUntilAnswered(
                Transport::path('jobs', $job['id'], $verb),
                $fields + ['lease_token' => $job['lease_token']],
            );
            $lines ? $lines->sendWith($settlement, $send) : $send($verb, $settlement->fields);
            $this->successes += (int) ($verb === 'ack');
        } catch (ApiError $error) {
            if (Transport::isOutage($error)) {
                throw $error;
            }
            if ($verb === 'fail' || Lease::isGone($error) || $error->status === 401 || $error->status >= 500) {
                $this->warnOf($job, "could not be settled: its $verb was refused with $error->errorCode");
            } else {
                $this->settle($job, $verb === 'ack' ? Settlement::unfitResult($error) : Settlement::afterError($error));
            }
        }
    }

    /**
     * A late ack still counts, so only a run that is meant to end gives up.
     *
     * @param array<string, mixed> $body
     */
    private function sendUntilAnswered(string $path, array $body): void
    {
        $since = Clock::now();
        for ($failures = 1;; $failures++) {
            try {
                $this->transport->send('POST', $path, $body, retrySeconds: 0);
                return;
            } catch (JobgateException $error) {
                $ending = $this->stopping || $this->stopWhenEmpty;
                if (!Transport::isOutage($error) || ($ending && $this->isOutOfPatience($since))) {
                    throw $error;
                }
                Clock::sleep(Clock::backoffSeconds($failures));
            }
        }
    }

    private function isOutOfPatience(float $since): bool
    {
        return Clock::now() - $since >= $this->transport->retrySeconds;
    }

    private function sayGoodbye(): void
    {
        $path = Transport::path('workers', $this->reserve['worker_id']) . "?instance={$this->reserve['instance']}";
        try {
            $this->answered && $this->transport->send('DELETE', $path, retrySeconds: 0);
        } catch (JobgateException) {
            // A worker that cannot say goodbye is forgotten after a while.
        }
    }

    /** @param array<string, mixed> $job */
    private function warnOf(array $job, string $what): void
    {
        ($this->log)("jobgate: Attempt {$job['attempt']} of job {$job['id']} ({$job['type']}) $what.");
    }
}
