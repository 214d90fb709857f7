<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Closure;
use Jobgate\Exception\ApiError;
use Stringable;
use Throwable;

/**
 * Lines that a handler has logged, and that are still to be passed on.
 *
 * @phpstan-type Line array{n: int, level: string, message: string}
 * @internal
 */
final class LogLines
{
    /** As many as a job keeps. The gateway counts the rest from the gap in the numbers. */
    private const FIRST = 100;
    private const LAST = 900;
    private const MESSAGE_BYTES = 4096;
    private const CALL_LINES = 500;
    private const CALL_BYTES = 128 * 1024;

    /** @var array<int, Line> By number, as is the next. */
    private array $first = [];
    /** @var array<int, Line> */
    private array $last = [];

    /** @return Line Of any value and any level. PSR-3's levels become the nearest of the gateway's. */
    public static function line(int $n, mixed $message, mixed $level): array
    {
        $level = match (is_string($level) ? strtolower($level) : null) {
            'debug' => 'debug',
            'warn', 'warning' => 'warning',
            'error', 'critical', 'alert', 'emergency' => 'error',
            default => 'info',
        };
        return ['n' => $n, 'level' => $level, 'message' => Json::readable(self::textOf($message), self::MESSAGE_BYTES)];
    }

    /** @param Line $line */
    public function add(array $line): void
    {
        if ($line['n'] <= self::FIRST) {
            $this->first[$line['n']] = $line;
            return;
        }
        $this->last[$line['n']] = $line;
        if (count($this->last) > self::LAST) {
            unset($this->last[array_key_first($this->last)]);
        }
    }

    public function count(): int
    {
        return count($this->first) + count($this->last);
    }

    /** @return list<Line> The oldest, as many as one call carries. */
    public function page(): array
    {
        [$page, $bytes] = [[], 0];
        foreach ($this->first + $this->last as $line) {
            $bytes += strlen(Json::encode($line));
            if (array_push($page, $line) === self::CALL_LINES || $bytes > self::CALL_BYTES) {
                break;
            }
        }
        return $page;
    }

    /** @param list<Line> $page */
    public function forget(array $page): void
    {
        foreach ($page as ['n' => $n]) {
            unset($this->first[$n], $this->last[$n]);
        }
    }

    /**
     * Sends a settlement with the lines. Those that it has no room for go ahead of it.
     *
     * @param Closure(string, array<string, mixed>): void $send Takes a verb and its fields.
     */
    public function sendWith(Settlement $settlement, Closure $send): void
    {
        while (count($page = $this->page()) < $this->count()) {
            self::isTaken($send, 'extend', ['log' => $page]);
            $this->forget($page);
        }
        if (!self::isTaken($send, $settlement->verb, $settlement->fields + ['log' => $page])) {
            // In two parts, neither can spoil the other.
            self::isTaken($send, 'extend', ['log' => $page]);
            $send($settlement->verb, $settlement->fields);
        }
    }

    /** @param array<string, mixed> $fields */
    private static function isTaken(Closure $send, string $verb, array $fields): bool
    {
        try {
            $send($verb, $fields);
            return true;
        } catch (ApiError $error) {
            return Transport::isOutage($error) ? throw $error : false;
        }
    }

    private static function textOf(mixed $message): string
    {
        $leniently = JSON_PARTIAL_OUTPUT_ON_ERROR | JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_UNICODE;
        try {
            return is_string($message) || $message instanceof Stringable
                ? (string) $message
                : (string) json_encode($message, $leniently | JSON_UNESCAPED_SLASHES);
        } catch (Throwable) {
            return 'A ' . get_debug_type($message) . ' could not be turned into text.';
        }
    }
}
