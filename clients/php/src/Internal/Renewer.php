<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Jobgate\Exception\ApiError;
use Jobgate\Exception\JobgateException;

/**
 * The program that renews a worker's lease while its handler blocks. RenewerProcess starts it.
 *
 * It reads lines of JSON: first the transport's settings, and then each new state of the lease, which is null between
 * jobs, and the lines that the handler logs. It writes a line with the lease's token and a code when the handler should
 * stop. It ends when its input or its parent does, so a dead worker's lease lapses.
 *
 * A worker cannot always act on a signal while its handler runs. So this program repeats the alarm of a time limit,
 * and ends the worker if its handler hangs, or if their process group gets a second signal.
 *
 * @internal
 */
final class Renewer
{
    /** A renewal also carries progress and hears of a cancel, so even a long lease is renewed this often. */
    private const RENEWAL_SECONDS = 2;
    private const LOG_SECONDS = 0.25;
    /** The least time between two renewals, in which to read what came during a slow one. */
    private const READING_SECONDS = 0.02;
    /** How long a handler has to clean up after each alarm, and how long past its time limit it counts as hung. */
    private const ALARM_SECONDS = 2;
    private const HUNG_SECONDS = 10;

    public static function main(): void
    {
        $worker = self::parentId();
        // A supervisor signals the whole process group, and the lease must outlast the worker's graceful stop.
        $signals = new StopSignals(static fn () => null, static fn () => self::signal($worker, SIGKILL));
        $signals->during(static fn () => self::serve($worker));
    }

    /**
     * Renews once. It gives the code for which the handler should stop, if there is one.
     *
     * @param array{id: string, token: string, seconds: float, progress: ?string} $lease
     */
    public static function renew(Transport $transport, array $lease, ?LogLines $lines = null): ?string
    {
        $page = $lines?->page();
        $progress = $lease['progress'] === null ? null : json_decode($lease['progress']);
        try {
            $extended = $transport->send(
                'POST',
                Transport::path('jobs', $lease['id'], 'extend'),
                ['lease_token' => $lease['token'], 'lease_seconds' => $lease['seconds']]
                    + ($progress === null ? [] : ['progress' => $progress])
                    + ($page ? ['log' => $page] : []),
                // A gateway that hangs must leave time to try another.
                requestSeconds: min($transport->requestSeconds, max(self::RENEWAL_SECONDS, $lease['seconds'] / 3)),
                retrySeconds: 0,
            );
            $lines?->forget($page);
            return $extended['cancel_requested'] ? 'cancelled' : null;
        } catch (JobgateException $error) {
            // Neither progress nor a log that is refused costs the lease.
            $refused = $error instanceof ApiError && in_array($error->status, [400, 413, 422], true);
            if ($refused && $progress !== null) {
                return self::renew($transport, ['progress' => null] + $lease, $lines);
            }
            if ($page && ($refused || Lease::isGone($error))) {
                $lines->forget($page);
                return self::renew($transport, $lease);
            }
            // After any other trouble the next renewal tries again.
            return Lease::isGone($error) ? 'lease_lost' : null;
        }
    }

    private static function serve(?int $worker): void
    {
        $transport = new Transport(...Json::decode(fgets(STDIN)));
        echo "ready\n";
        stream_set_blocking(STDIN, false); // the rest of a line may come only when the handler next logs
        $input = '';
        $lease = $reported = $lines = null;
        $due = $alarmDue = INF;
        // A child that a handler forked keeps the input open after the worker has died.
        while (self::parentId() === $worker) {
            if (Clock::now() >= $due) {
                $due = self::nextRenewal($lease);
                $code = self::renew($transport, $lease, $lines);
                $due = $lines?->count() ? min($due, Clock::now() + self::LOG_SECONDS) : $due;
                $due = max($due, Clock::now() + self::READING_SECONDS);
                if ($code !== null && $reported !== "{$lease['token']} $code") {
                    echo $reported = "{$lease['token']} $code", "\n";
                }
            }
            if (self::hasInput(min($due, $alarmDue) - Clock::now())) {
                $input .= fgets(STDIN);
                if (!str_ends_with($input, "\n")) {
                    if (feof(STDIN)) {
                        return;
                    }
                    continue;
                }
                [$message, $input] = [Json::decode($input), ''];
                if (isset($message['log'])) {
                    array_map(($lines ??= new LogLines())->add(...), $message['log']);
                    $due = $lease === null ? INF : min($due, Clock::now() + self::LOG_SECONDS);
                    continue;
                }
                [$previous, $lease] = [$lease, $message];
                if (($lease['token'] ?? null) !== ($previous['token'] ?? null)) {
                    [$due, $lines] = [self::nextRenewal($lease), null];
                    $alarmDue = ($lease['deadline'] ?? INF) + 1 + self::ALARM_SECONDS; // the first may be a second late
                }
            } elseif (Clock::now() >= $alarmDue) {
                self::insist($worker, $lease);
                [$due, $alarmDue] = [INF, Clock::now() + self::ALARM_SECONDS];
            }
        }
    }

    /** @param array{id: string, deadline: float} $lease Its handler is still running, past its time limit. */
    private static function insist(?int $worker, array $lease): void
    {
        if ($worker === null || !defined('SIGALRM')) {
            return;
        }
        $hung = Clock::now() >= $lease['deadline'] + self::HUNG_SECONDS;
        if ($hung) {
            error_log("jobgate: The handler of job {$lease['id']} ignores its time limit, so the worker is ended.");
        }
        self::signal($worker, $hung ? SIGKILL : SIGALRM);
    }

    private static function signal(?int $worker, int $signal): void
    {
        if ($worker !== null && self::parentId() === $worker) {
            posix_kill($worker, $signal);
        }
    }

    private static function parentId(): ?int
    {
        return function_exists('posix_getppid') ? posix_getppid() : null;
    }

    /** @param array{seconds: float}|null $lease */
    private static function nextRenewal(?array $lease): float
    {
        return $lease === null ? INF : Clock::now() + min(self::RENEWAL_SECONDS, $lease['seconds'] / 3);
    }

    private static function hasInput(float $withinSeconds): bool
    {
        [$read, $none] = [[STDIN], null];
        // A signal ends the wait with a warning.
        return (bool) @stream_select($read, $none, $none, 0, (int) (max(0, min(60, $withinSeconds)) * 1e6));
    }
}
