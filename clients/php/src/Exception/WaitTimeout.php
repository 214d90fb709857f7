<?php

declare(strict_types=1);

namespace Jobgate\Exception;

/** What was waited for is not finished yet. Or, in a handler, the signal did not come in time. */
final class WaitTimeout extends JobgateException
{
}
