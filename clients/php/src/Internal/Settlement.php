<?php

declare(strict_types=1);

namespace Jobgate\Internal;

use Jobgate\Context;
use Jobgate\Exception\Interrupted;
use Jobgate\Exception\JobgateException;
use Jobgate\Exception\PermanentFailure;
use Jobgate\Exception\Snooze;
use Throwable;

/** @internal What the gateway is told of a handler's end. */
final class Settlement
{
    /** @param array<string, mixed> $fields */
    private function __construct(public readonly string $verb, public readonly array $fields)
    {
    }

    public static function afterReturn(mixed $result, Context $context): self
    {
        try {
            $fields = ['result' => Dehydrator::data($result, '/result')] + $context->followUps();
            Json::encode($fields); // a key that is not UTF-8 shows only now
            return new self('ack', $fields);
        } catch (Throwable $error) {
            return self::unfitResult($error);
        }
    }

    public static function afterError(Throwable $error): self
    {
        if ($error instanceof Snooze) {
            return new self('release', ['delay_seconds' => $error->seconds, 'delay_group' => $error->delayGroup]);
        }
        $hasCode = $error instanceof JobgateException || $error instanceof Interrupted;
        $code = $hasCode ? $error->errorCode : get_debug_type($error);
        return self::failure($code, $error->getMessage(), self::traceOf($error), $error instanceof PermanentFailure);
    }

    public static function failure(string $code, string $message, string $trace = '', bool $permanent = false): self
    {
        $report = [
            'code' => Json::readable($code, 128),
            'message' => Json::readable($message, 4096),
            'trace' => Json::readable($trace, 30_000),
        ];
        return new self('fail', ['error' => $report, 'permanent' => $permanent]);
    }

    /** Fails the job for good, because the work is done and another attempt would do it again. */
    public static function unfitResult(Throwable $cause): self
    {
        $message = "The handler finished, but its outcome cannot be stored. {$cause->getMessage()}";
        $code = Transport::isOverQuota($cause) ? 'quota_exceeded' : 'invalid_result';
        return self::afterError(new PermanentFailure($message, $code));
    }

    /**
     * For a job that was never started, or that is to sleep or wait. It gets its attempt back.
     *
     * @param array<string, mixed> $fields
     */
    public static function release(array $fields = []): self
    {
        return new self('release', $fields);
    }

    private static function traceOf(Throwable $error): string
    {
        $head = get_debug_type($error) . ": {$error->getMessage()} in {$error->getFile()}:{$error->getLine()}";
        $cause = $error->getPrevious() ? "\nCaused by: " . self::traceOf($error->getPrevious()) : '';
        return "$head\n{$error->getTraceAsString()}$cause";
    }
}
