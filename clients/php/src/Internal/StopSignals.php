<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;

/** @internal SIGTERM and SIGINT. The first asks for a stop, and a later one ends the process at once. */
final class StopSignals
{
    /** A launcher passes on the signal that its whole process group got, so one signal may come twice. */
    private const SAME_SIGNAL_SECONDS = 1;

    private float $firstAt = INF;
    private bool $catchingUp = false;

    /** @param Closure(int): mixed $onSecond Gets the signal's number. */
    public function __construct(private readonly Closure $onFirst, private readonly Closure $onSecond)
    {
    }

    public static function endThisProcess(int $signal): never
    {
        pcntl_signal($signal, SIG_DFL);
        function_exists('posix_kill') && posix_kill(getmypid(), $signal);
        exit(128 + $signal);
    }

    public function during(Closure $work): mixed
    {
        return Signals::during($work, ['SIGTERM', 'SIGINT'], $this->receive(...));
    }

    /**
     * Runs a job's handler, and makes sure that a signal is heard by its end.
     *
     * With async signals on, PHP drops a signal that comes during one of its own functions, if that function then
     * throws. So they are turned off, and the signal waits in PHP's queue. Only a time limit's alarm needs them.
     */
    public function heardDuring(Closure $handler, ?float $limitSeconds): mixed
    {
        if (!function_exists('pcntl_signal')) {
            return $handler();
        }
        $alarmAt = Clock::now() + ($limitSeconds ?? 0);
        $witnessed = false;
        return Signals::during(function () use ($handler, $limitSeconds, $alarmAt, &$witnessed): mixed {
            pcntl_async_signals(false);
            // PHP drops its whole queue at once, so a harmless signal that waits there tells of the loss. To block
            // SIGTERM would be simpler, but the programs that a handler starts would inherit that.
            $hasWitness = $limitSeconds !== null && function_exists('posix_kill') && posix_kill(getmypid(), SIGURG);
            try {
                return $handler();
            } finally {
                $this->catchUp();
                // Past the time limit, what was dropped is taken to be the alarm.
                if ($hasWitness && !$witnessed && Clock::now() < $alarmAt) {
                    ($this->onFirst)();
                }
            }
        }, ['SIGURG'], static function () use (&$witnessed): void {
            $witnessed = true;
        });
    }

    private function catchUp(): void
    {
        $this->catchingUp = true; // nothing says when these signals came, so none counts as a later one
        pcntl_async_signals(true);
        pcntl_signal_dispatch();
        $this->catchingUp = false;
    }

    private function receive(int $signal): void
    {
        if (Clock::now() - $this->firstAt >= self::SAME_SIGNAL_SECONDS && !$this->catchingUp) {
            ($this->onSecond)($signal);
        }
        $this->firstAt = min($this->firstAt, Clock::now());
        ($this->onFirst)();
    }
}
