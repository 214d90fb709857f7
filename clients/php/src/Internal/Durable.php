<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;
use DateTimeImmutable;
use Jobgate\Exception\ApiError;
use Jobgate\Exception\JobgateException;
use Jobgate\Exception\PermanentFailure;
use Jobgate\Exception\Suspended;
use Jobgate\Exception\WaitTimeout;
use Throwable;

/**
 * One run's view of a durable job.
 *
 * A sleep or a wait keeps its deadline in a checkpoint, which rides on the release. All three libraries write it alike.
 *
 * @phpstan-type Timer array{until: string, timed_out?: bool}
 * @internal
 */
final class Durable
{
    /** A signal whose name starts so puts the job's clock forward, by its value in seconds. Tests send it. */
    private const SKIP = 'jobgate:skip:';
    private const LONGEST_NAME = 128;
    private const LONGEST_SECONDS = 3650 * 86400;
    private const SHORTEST_DELAY_SECONDS = 0.001;

    private readonly float $receivedAt;
    /** @var array<string, true> */
    private array $used = [];
    private int $running = 0;

    /** @param array<string, mixed> $checkpoints The context's, which this keeps up to date. */
    public function __construct(private readonly Lease $lease, private array &$checkpoints)
    {
        $this->receivedAt = Clock::now();
    }

    public static function checkedName(string $name, string $prefix = ''): string
    {
        $most = self::LONGEST_NAME - strlen($prefix);
        return preg_match("/^\\P{Cc}{1,$most}$/uD", $name) ? $prefix . $name : throw new JobgateException(
            'invalid_value',
            "A name must be a string of 1 to $most characters, none of them a control character.",
        );
    }

    public function checkpoint(string $name, mixed $value): void
    {
        $this->throwIfSuspended();
        self::checkedName($name);
        try {
            $data = Dehydrator::data($value, $name);
            $this->lease->save((object) [$name => $data]);
        } catch (JobgateException $error) {
            // For good, because the work is done and another attempt would do it again.
            $message = "The checkpoint $name cannot be stored. {$error->getMessage()}";
            throw self::isUnfit($error) ? new PermanentFailure($message, 'invalid_checkpoint') : $error;
        }
        $this->checkpoints[$name] = Json::decode(Json::encode($data));
    }

    public function once(string $name, Closure $function, ?string $returns): mixed
    {
        $read = Hydrator::readerOf($returns ?? 'mixed');
        $this->claim(self::checkedName($name));
        if (!array_key_exists($name, $this->checkpoints)) {
            $this->runAndSave($name, $function);
        }
        return $read($this->checkpoints[$name], $name);
    }

    public function sleep(string $name, float $seconds): void
    {
        [$key, $timer] = $this->timer('sleep:', $name, $seconds);
        if (!isset($this->checkpoints[$key]) || self::secondsOf($timer['until']) > $this->now()) {
            $this->suspend($key, $timer);
        }
    }

    /** Only a time-out needs saving, since a signal never changes. */
    public function waitFor(string $name, float $seconds, ?string $returns): mixed
    {
        $read = Hydrator::readerOf($returns ?? 'mixed');
        [$key, $timer] = $this->timer('wait:', $name, $seconds);
        if (!isset($timer['timed_out'])) {
            if (array_key_exists($name, $signals = $this->lease->job['signals'] ?? [])) {
                return $read($signals[$name], $name);
            }
            // The signals are those of the hand-out, so a deadline that has passed since then proves nothing.
            if (!isset($this->checkpoints[$key]) || self::secondsOf($timer['until']) > $this->handedOutAt()) {
                $this->suspend($key, $timer, ['until_signal' => $name]);
            }
            $this->checkpoint($key, $timer + ['timed_out' => true]);
        }
        throw new WaitTimeout('wait_timeout', "The signal $name did not come in time.");
    }

    public function refuseInOnce(string $what, string $why): void
    {
        if ($this->running > 0) {
            $message = "The function of once() cannot $what, because $why. Do that after it.";
            throw new JobgateException('invalid_call', $message);
        }
    }

    private function runAndSave(string $name, Closure $function): void
    {
        if ($interruption = $this->lease->interruption()) {
            throw $interruption;
        }
        $this->running++;
        try {
            $this->checkpoint($name, $function());
        } catch (Throwable $error) {
            unset($this->used[$name]); // the handler may try again
            throw $error;
        } finally {
            $this->running--;
        }
    }

    /** A name that came again would skip its work, as in a loop. */
    private function claim(string $name): void
    {
        $this->throwIfSuspended();
        if (isset($this->used[$name])) {
            $message = "The name $name is used twice in one run. In a loop, add the item's id to it.";
            throw new JobgateException('invalid_call', $message);
        }
        $this->used[$name] = true;
    }

    /** @return array{string, Timer} */
    private function timer(string $prefix, string $name, float $seconds): array
    {
        $this->refuseInOnce('sleep or wait', 'it would then run again');
        if (!($seconds >= 0 && $seconds <= self::LONGEST_SECONDS)) {
            $message = "A job can sleep or wait for 0 seconds to 10 years; got $seconds.";
            throw new JobgateException('invalid_value', $message);
        }
        $this->claim($key = self::checkedName($name, $prefix));
        $until = new DateTimeImmutable(sprintf('@%.6F', $this->now() + $seconds));
        return [$key, $this->checkpoints[$key] ?? ['until' => $until->format('Y-m-d\TH:i:s.v\Z')]];
    }

    /**
     * @param Timer $timer
     * @param array<string, string> $release
     */
    private function suspend(string $key, array $timer, array $release = []): never
    {
        $release += isset($this->checkpoints[$key]) ? [] : ['checkpoints' => [$key => $timer]];
        // The handler may take long to end, and that is part of the sleep.
        $wakesAt = Clock::now() + self::secondsOf($timer['until']) - $this->now();
        $this->lease->suspension = static fn (): Settlement => Settlement::release(
            $release + ['delay_seconds' => max($wakesAt - Clock::now(), self::SHORTEST_DELAY_SECONDS)],
        );
        throw new Suspended("The job is given back until {$timer['until']}.");
    }

    private function throwIfSuspended(): void
    {
        if ($this->lease->suspension) {
            throw new Suspended('The job is to be given back, so its handler must end.');
        }
    }

    /** On the gateway's clock, so that workers' own clocks do not have to agree. */
    private function handedOutAt(): float
    {
        $job = $this->lease->job;
        $at = self::secondsOf($job['lease_expires_at']) - $job['lease_seconds'];
        foreach ($job['signals'] ?? [] as $name => $seconds) {
            $at += str_starts_with((string) $name, self::SKIP) && is_int($seconds) ? $seconds : 0;
        }
        return $at;
    }

    private function now(): float
    {
        return $this->handedOutAt() + Clock::now() - $this->receivedAt;
    }

    private static function secondsOf(string $time): float
    {
        return (float) (new DateTimeImmutable($time))->format('U.u');
    }

    private static function isUnfit(JobgateException $error): bool
    {
        return $error instanceof ApiError
            ? in_array($error->status, [400, 413, 422], true)
            : $error->errorCode === 'invalid_value';
    }
}
