// Sends 25 messages in one group, and prints the batches that sqs-consumer gets. Its first one fails.
import { CreateQueueCommand, SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const sqs = new SQSClient({ endpoint: process.env.AWS_ENDPOINT_URL });
const Attributes = { FifoQueue: "true", ContentBasedDeduplication: "true" };
const { QueueUrl } = await sqs.send(new CreateQueueCommand({ QueueName: "node.fifo", Attributes }));
for (let number = 0; number < 25; number++) {
  await sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: `${number}`, MessageGroupId: "g" }));
}

const batches = [];
const consumer = Consumer.create({
  sqs,
  queueUrl: QueueUrl,
  batchSize: 10,
  suppressFifoWarning: true,
  visibilityTimeout: 600,
  terminateVisibilityTimeout: true,
  async handleMessageBatch(messages) {
    if (batches.push(messages.map((message) => Number(message.Body))) === 1) throw new Error("The first try fails.");
    return messages;
  },
});
consumer.on("message_processed", (message) => {
  if (message.Body !== "24") return;
  console.log(JSON.stringify(batches));
  consumer.stop({ abort: true });
});
consumer.on("error", (error) => console.error(error.message));
consumer.start();
