<?php

declare(strict_types=1);

namespace Jobgate\Exception;

use Error;

/**
 * Ends a handler's run at `sleep` or `waitFor`. The job is given back even if the handler catches it.
 *
 * It is an Error, so that a handler's `catch (Exception)` does not swallow it.
 */
final class Suspended extends Error
{
}
