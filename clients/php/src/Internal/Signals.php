<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;

/** @internal */
final class Signals
{
    /**
     * Runs `$work` with a handler for the named signals, and then puts the application's own handlers back.
     * Without the pcntl extension it only runs `$work`.
     *
     * @param list<string> $names
     */
    public static function during(Closure $work, array $names, Closure $handler): mixed
    {
        if (!function_exists('pcntl_signal')) {
            return $work();
        }
        $wasAsync = pcntl_async_signals(true);
        $before = [];
        foreach (array_map(constant(...), $names) as $signal) {
            $before[$signal] = pcntl_signal_get_handler($signal);
            pcntl_signal($signal, $handler);
        }
        try {
            return $work();
        } finally {
            foreach ($before as $signal => $previous) {
                pcntl_signal($signal, $previous);
            }
            pcntl_async_signals($wasAsync);
        }
    }

    /** Runs `$work`, and calls `$onAlarm` inside it if it takes longer than this, rounded up to whole seconds. */
    public static function withAlarm(Closure $work, float $seconds, Closure $onAlarm): mixed
    {
        if (!function_exists('pcntl_alarm')) {
            return $work();
        }
        return self::during(static function () use ($work, $seconds): mixed {
            pcntl_alarm((int) ceil($seconds));
            try {
                return $work();
            } finally {
                pcntl_alarm(0);
            }
        }, ['SIGALRM'], $onAlarm);
    }
}
