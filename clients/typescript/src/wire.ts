// Generated from openapi/openapi.json by `npm run generate`. Do not edit.
export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        NewJob: {
            type: string;
            version?: number;
            payload?: unknown;
            metadata?: {
                [key: string]: unknown;
            };
            queue?: string | null;
            priority?: number;
            delay_seconds?: number | null;
            run_at?: string | null;
            expires_at?: string | null;
            max_attempts?: number | null;
            timeout_seconds?: number | null;
            idempotency_key?: string | null;
            unique_key?: string | null;
            unique_while?: "unfinished" | "waiting";
            unique_for_seconds?: number | null;
            on_duplicate?: "keep" | "replace";
            max_delay_seconds?: number | null;
            group?: string | null;
            cost?: number;
            require_worker?: boolean;
        };
        NewWorkflow: {
            steps: {
                [key: string]: components["schemas"]["NewStep"];
            };
            name?: string | null;
            metadata?: {
                [key: string]: unknown;
            };
            idempotency_key?: string | null;
            keep_seconds?: number;
        };
        NewStep: {
            jobs?: components["schemas"]["NewJob"][];
            after?: string[];
            when?: "succeeded" | "failed" | "finished";
            allows_retry?: boolean;
            open?: boolean;
            open_seconds?: number;
        };
        Reserve: {
            queues: string[];
            accepts?: components["schemas"]["Accept"][] | null;
            instance?: string | null;
            max_jobs?: number;
            wait_seconds?: number;
            lease_seconds?: number | null;
            worker_id?: string | null;
            settle?: components["schemas"]["Settle"] | null;
        };
        Accept: {
            type: string;
            versions?: number[] | null;
        };
        Settle: {
            ack?: components["schemas"]["AckItem"][];
            fail?: components["schemas"]["FailItem"][];
            release?: components["schemas"]["ReleaseItem"][];
            extend?: components["schemas"]["ExtendItem"][];
        };
        AckItem: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            result?: unknown;
            enqueue?: components["schemas"]["NewJob"][] | null;
            add?: {
                [key: string]: components["schemas"]["NewJob"][];
            } | null;
            id: string;
        };
        FailItem: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            error?: components["schemas"]["ErrorReport"] | null;
            permanent?: boolean;
            delay_seconds?: number | null;
            delay_group?: boolean;
            checkpoints?: {
                [key: string]: unknown;
            };
            id: string;
        };
        ErrorReport: {
            code?: string;
            message?: string;
            trace?: string | null;
        };
        ReleaseItem: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            delay_seconds?: number;
            delay_group?: boolean;
            checkpoints?: {
                [key: string]: unknown;
            };
            until_signal?: string | null;
            id: string;
        };
        ExtendItem: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            lease_seconds?: number | null;
            progress?: unknown;
            checkpoints?: {
                [key: string]: unknown;
            };
            id: string;
        };
        Ack: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            result?: unknown;
            enqueue?: components["schemas"]["NewJob"][] | null;
            add?: {
                [key: string]: components["schemas"]["NewJob"][];
            } | null;
        };
        Fail: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            error?: components["schemas"]["ErrorReport"] | null;
            permanent?: boolean;
            delay_seconds?: number | null;
            delay_group?: boolean;
            checkpoints?: {
                [key: string]: unknown;
            };
        };
        Release: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            delay_seconds?: number;
            delay_group?: boolean;
            checkpoints?: {
                [key: string]: unknown;
            };
            until_signal?: string | null;
        };
        Extend: {
            lease_token: string;
            log?: {
                n: number;
                level?: "debug" | "info" | "warning" | "error";
                message: string;
            }[];
            lease_seconds?: number | null;
            progress?: unknown;
            checkpoints?: {
                [key: string]: unknown;
            };
        };
        EnqueuedBatch: {
            jobs: components["schemas"]["Enqueued"][];
        };
        Enqueued: {
            id: string;
            queue: string;
            state: ("delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled") | null;
            duplicate: boolean;
            replaced?: boolean | null;
        };
        Job: {
            id: string;
            queue: string;
            type: string;
            version: number;
            state: "delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled";
            payload?: unknown;
            metadata?: {
                [key: string]: unknown;
            };
            priority: number;
            attempt: number;
            max_attempts: number;
            timeout_seconds?: number | null;
            unique_key: string | null;
            unique_while?: string | null;
            unique_for_seconds?: number | null;
            on_duplicate?: string | null;
            max_delay_seconds?: number | null;
            group: string | null;
            cost?: number;
            workflow?: components["schemas"]["WorkflowStep"] | null;
            blocked_by?: ("group" | "workflow") | null;
            saved_bytes?: number;
            waiting_for?: string | null;
            traceparent: string | null;
            created_at: string;
            run_at: string;
            expires_at: string | null;
            started_at?: string | null;
            finished_at: string | null;
            worker_id: string | null;
            lease_expires_at: string | null;
            cancel_requested: boolean;
            sensitive: boolean;
            dead_letter_source?: string | null;
            first_expires_at?: string | null;
            progress?: unknown;
            result?: unknown;
            errors: components["schemas"]["AttemptError"][];
        };
        WorkflowStep: {
            id: string;
            step: string;
        };
        AttemptError: {
            attempt: number;
            code: string;
            message: string | null;
            trace: string | null;
            at: string;
        };
        History: {
            entries: components["schemas"]["HistoryEntry"][];
            dropped: number;
            finished: boolean;
            next_cursor: string;
        };
        HistoryEntry: {
            kind: "enqueued" | "started" | "log" | "attempt_failed" | "released" | "succeeded" | "failed" | "cancelled" | "retried" | "moved" | "migrated" | "checkpoint" | "signal";
            at: string;
            attempt?: number | null;
            worker_id?: string | null;
            level?: ("debug" | "info" | "warning" | "error") | null;
            message?: string | null;
            error?: components["schemas"]["EntryError"] | null;
            run_at?: string | null;
            key_name?: string | null;
            payload_changed?: boolean | null;
            from_queue?: string | null;
            to_queue?: string | null;
            type?: string | null;
            version?: number | null;
            name?: string | null;
            value?: unknown;
            waiting_for?: string | null;
            from_start?: boolean | null;
        };
        EntryError: {
            code: string;
            message: string | null;
            trace: string | null;
        };
        Group: {
            group_running: number | null;
            group_concurrency: number | null;
            group_rate_limit: components["schemas"]["RateLimit"] | null;
            queue: string;
            name: string;
            paused: boolean;
            in_force: components["schemas"]["GroupLimits"];
            counts: components["schemas"]["GroupCounts"];
            held_by: ("paused" | "delay" | "group_rate_limit" | "group_concurrency" | "group_running" | "group_ready") | null;
            held_until: string | null;
        };
        RateLimit: {
            jobs: number;
            per_seconds: number;
        };
        GroupLimits: {
            group_running: number | null;
            group_concurrency: number | null;
            group_rate_limit: components["schemas"]["RateLimit"] | null;
        };
        GroupCounts: {
            delayed: number;
            ready: number;
            blocked: number;
            reserved: number;
        };
        Workflow: {
            id: string;
            name: string | null;
            state: "running" | "succeeded" | "failed" | "cancelled";
            metadata: {
                [key: string]: unknown;
            };
            created_at: string;
            finished_at: string | null;
            steps: {
                [key: string]: components["schemas"]["Step"];
            };
        };
        Step: {
            state: "blocked" | "running" | "succeeded" | "failed" | "skipped" | "cancelled";
            after: string[];
            when: "succeeded" | "failed" | "finished";
            allows_retry?: boolean;
            started_by?: string[];
            open: boolean;
            error_code: string | null;
            counts: components["schemas"]["StepCounts"];
            job_ids?: string[] | null;
        };
        StepCounts: {
            delayed: number;
            ready: number;
            blocked: number;
            reserved: number;
            succeeded: number;
            failed: number;
            cancelled: number;
        };
        WorkflowResults: {
            next_cursor: string | null;
            results: components["schemas"]["WorkflowResult"][];
        };
        WorkflowResult: {
            id: string;
            step: string;
            state: "delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled";
            result: unknown;
            error_code: string | null;
        };
        Reserved: {
            jobs: components["schemas"]["ReservedJob"][];
            settled?: components["schemas"]["SettledLists"] | null;
            rate_limited?: boolean | null;
        };
        ReservedJob: {
            id: string;
            queue: string;
            type: string;
            version: number;
            payload: unknown;
            metadata: {
                [key: string]: unknown;
            };
            attempt: number;
            max_attempts: number;
            group: string | null;
            workflow?: components["schemas"]["WorkflowStep"] | null;
            traceparent: string | null;
            created_at: string;
            lease_token: string;
            lease_seconds: number;
            lease_expires_at: string;
            timeout_seconds?: number | null;
            checkpoints?: {
                [key: string]: unknown;
            };
            signals?: {
                [key: string]: unknown;
            };
        };
        SettledLists: {
            ack: components["schemas"]["SettledItem"][];
            fail: components["schemas"]["SettledItem"][];
            release: components["schemas"]["SettledItem"][];
            extend: components["schemas"]["SettledItem"][];
        };
        SettledItem: {
            id: string;
            ok: boolean;
            state?: ("delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled") | null;
            lease_expires_at?: string | null;
            cancel_requested?: boolean | null;
            code?: string | null;
            detail?: string | null;
            enqueued?: components["schemas"]["Enqueued"][] | null;
        };
        Extended: {
            id: string;
            state: "delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled";
            lease_expires_at: string;
            cancel_requested: boolean;
        };
        Signalled: {
            id: string;
            state: "delayed" | "ready" | "blocked" | "reserved" | "succeeded" | "failed" | "cancelled";
            duplicate: boolean;
        };
        ProblemDocument: {
            type: string;
            title: string;
            status: number;
            code: string;
            detail: string;
            retryable: boolean;
            request_id: string;
            errors?: components["schemas"]["FieldError"][];
            quota?: string | null;
        };
        FieldError: {
            pointer: string;
            detail: string;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
