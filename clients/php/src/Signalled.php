<?php

declare(strict_types=1);

namespace Jobgate;

/** The answer to a signal. With `duplicate`, the job had one of that name already, whose value stands. */
final class Signalled
{
    public function __construct(
        public readonly string $id,
        public readonly string $state,
        public readonly bool $duplicate,
    ) {
    }
}
