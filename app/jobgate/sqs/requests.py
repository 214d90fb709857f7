"""The requests of Amazon SQS's protocol, with its limits. Internal: they are not part of the OpenAPI document."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, Json
from pydantic.alias_generators import to_camel, to_pascal

from jobgate.wire.fields import KIB, MIB

MAX_MESSAGE_BYTES = MIB
MAX_BATCH = 10
MAX_VISIBILITY_SECONDS = 12 * 3600
MAX_RETENTION_SECONDS = 14 * 86400
MAX_TAGS = 50

Visibility = Annotated[int, Field(ge=0, le=MAX_VISIBILITY_SECONDS)]
Delay = Annotated[int, Field(ge=0, le=900)]
Wait = Annotated[int, Field(ge=0, le=20)]
Text = Annotated[str, Field(max_length=2000)]
Names = Annotated[list[Text], Field(max_length=100)]
Token = Annotated[str, Field(pattern=r"^[!-~]{1,128}$")]
Tags = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=128)], Annotated[str, Field(max_length=256)]],
    Field(max_length=MAX_TAGS),
]
Attributes = Annotated[dict[Text, Text], Field(max_length=100)]


class SqsRequest(BaseModel):
    """The base of every request. As in SQS, unknown fields are ignored, since newer SDKs send newer fields."""

    model_config = ConfigDict(alias_generator=to_pascal, defer_build=True)


class OnQueue(SqsRequest):
    queue_url: Text


class Paged(SqsRequest):
    max_results: int | None = Field(None, ge=1, le=1000)
    next_token: Text | None = None


class CreateQueue(SqsRequest):
    queue_name: Text
    attributes: Attributes = {}
    tags: Tags = Field({}, validation_alias=AliasChoices("tags", "Tags"))


class GetQueueUrl(SqsRequest):
    queue_name: Text


class ListQueues(Paged):
    queue_name_prefix: Text = ""


class ListDeadLetterSourceQueues(OnQueue, Paged):
    pass


class GetQueueAttributes(OnQueue):
    attribute_names: Names = []


class SetQueueAttributes(OnQueue):
    attributes: Attributes


class TagQueue(OnQueue):
    tags: Tags


class UntagQueue(OnQueue):
    tag_keys: Names


class RedrivePolicy(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", defer_build=True)

    dead_letter_target_arn: Text
    max_receive_count: int = Field(10, ge=1, le=1000)


class RedriveAllowPolicy(BaseModel):
    """Only the policy that forbids nothing."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", defer_build=True)

    redrive_permission: Literal["allowAll"]


_EmptyIsNone = BeforeValidator(lambda text: text or None)


class QueueAttributes(SqsRequest):
    """The attributes that can be set on a queue. Each arrives as text, and an empty `RedrivePolicy` removes it."""

    model_config = ConfigDict(extra="forbid")

    visibility_timeout: Visibility | None = None
    delay_seconds: Delay | None = None
    receive_message_wait_time_seconds: Wait | None = None
    maximum_message_size: int | None = Field(None, ge=KIB, le=MAX_MESSAGE_BYTES)
    message_retention_period: int | None = Field(None, ge=60, le=MAX_RETENTION_SECONDS)
    redrive_policy: Annotated[Json[RedrivePolicy] | None, _EmptyIsNone] = None
    redrive_allow_policy: Annotated[Json[RedriveAllowPolicy] | None, _EmptyIsNone] = None
    kms_data_key_reuse_period_seconds: Annotated[Annotated[int, Field(ge=60, le=86400)] | None, _EmptyIsNone] = None
    fifo_queue: bool | None = None
    content_based_deduplication: bool | None = None
    deduplication_scope: Literal["queue", "messageGroup"] | None = None
    fifo_throughput_limit: Literal["perQueue", "perMessageGroupId"] | None = None
    sqs_managed_sse_enabled: bool | None = None


class MessageAttribute(SqsRequest):
    data_type: str = Field(max_length=256)
    string_value: str | None = None
    binary_value: str | None = None  # in base64


MessageAttributes = Annotated[dict[str, MessageAttribute], Field(max_length=10)]


class NewMessage(SqsRequest):
    message_body: str
    delay_seconds: Delay | None = None
    message_attributes: MessageAttributes = {}
    message_system_attributes: dict[Literal["AWSTraceHeader"], MessageAttribute] = {}
    message_deduplication_id: Token | None = None
    message_group_id: Token | None = None


class SendMessage(OnQueue, NewMessage):
    pass


class ReceiveMessage(OnQueue):
    max_number_of_messages: int = Field(1, ge=1, le=MAX_BATCH)
    visibility_timeout: Visibility | None = None
    wait_time_seconds: Wait | None = None
    attribute_names: Names = []
    message_system_attribute_names: Names = []
    message_attribute_names: Names = []


class Received(SqsRequest):
    receipt_handle: Text


class NewVisibility(Received):
    visibility_timeout: Visibility


class DeleteMessage(OnQueue, Received):
    pass


class ChangeMessageVisibility(OnQueue, NewVisibility):
    pass


class Batch(OnQueue):
    """A request of any batch action. Its entries are validated later, so that a bad one is refused by itself."""

    entries: list[dict[str, Any]] = []


class StartMessageMoveTask(SqsRequest):
    source_arn: Text
    destination_arn: Text | None = None
    max_number_of_messages_per_second: int | None = Field(None, ge=1, le=500)


class ListMessageMoveTasks(SqsRequest):
    source_arn: Text
    max_results: int = Field(1, ge=1, le=10)


class CancelMessageMoveTask(SqsRequest):
    task_handle: Text
