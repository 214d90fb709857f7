<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;
use Jobgate\Exception\JobgateException;

/** @internal Reports what ends the process in the middle of a handler: a fatal error, or `exit`. */
final class LastWords
{
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;
    /** Freed to make room for the few steps that lift the limit on memory. */
    private const SPARE_BYTES = 64 * 1024;

    private static ?string $spare = null;
    private static ?Closure $report = null;
    private static int|false $process = false;

    /** @param Closure(Settlement): mixed $report */
    public static function during(Closure $handler, Closure $report): mixed
    {
        if (self::$spare === null) {
            self::$spare = str_repeat(' ', self::SPARE_BYTES);
            register_shutdown_function(self::speak(...));
        }
        [self::$report, self::$process] = [$report, getmypid()];
        try {
            return $handler();
        } finally {
            self::$report = null; // neither a fatal error nor `exit` comes through here
        }
    }

    private static function speak(): void
    {
        self::$spare = '';
        // A child that the handler forked has no say in the job.
        if (self::$report === null || self::$process !== getmypid()) {
            return;
        }
        ini_set('memory_limit', '-1');
        function_exists('pcntl_alarm') && pcntl_async_signals(false);
        $error = error_get_last();
        try {
            (self::$report)(($error['type'] ?? 0) & self::FATAL
                ? Settlement::failure('fatal_error', $error['message'], "in {$error['file']}:{$error['line']}")
                : Settlement::failure('exited', 'The handler called exit, which ended the worker.'));
        } catch (JobgateException) {
            // The job comes back when its lease lapses.
        }
    }
}
