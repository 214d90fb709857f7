<?php

declare(strict_types=1);

namespace Jobgate\Exception;

use Error;

/**
 * The handler should stop. `errorCode` is `cancelled`, `timed_out` or `lease_lost`.
 *
 * It is an Error, so that a handler's `catch (Exception)` does not swallow it.
 */
final class Interrupted extends Error
{
    public function __construct(public readonly string $errorCode, string $message)
    {
        parent::__construct($message);
    }
}
