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
     * Runs a job's handler, and hears of a signal afterwards.
     *
     * With async signals on, PHP drops a signal that comes during one of its own functions, if that function then
     * throws. So they are turned off, and the signal waits in PHP's queue. An alarm needs them, and then SIGTERM waits
     * in the kernel instead. That is the second choice, because the handler's child processes inherit it.
     */
    public function deferredDuring(Closure $handler, bool $hasAlarm): mixed
    {
        if (!function_exists('pcntl_signal')) {
            return $handler();
        }
        pcntl_async_signals(false);
        $masks = $hasAlarm && pcntl_sigprocmask(SIG_BLOCK, [SIGTERM], $mask);
        try {
            return $handler();
        } finally {
            $this->catchingUp = true; // nothing says when these signals came, so none counts as a later one
            $masks && !in_array(SIGTERM, $mask, true) && pcntl_sigprocmask(SIG_UNBLOCK, [SIGTERM]);
            pcntl_async_signals(true);
            pcntl_signal_dispatch();
            $this->catchingUp = false;
        }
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
