//! The calls to the interruption queue.

use aws_sdk_sqs::types::Message;
use tideline_cloudprovider::CloudError;

use super::{Api, incomplete_reply};

/// This must stay below the timeout that every request has.
const LONG_POLL_SECONDS: i32 = 10;
const VISIBILITY_SECONDS: i32 = 30;
const BATCH: i32 = 10;

impl Api {
    pub async fn queue_url(&self, name: &str) -> Result<String, CloudError> {
        let reply =
            self.send_with_retries("sqs:GetQueueUrl", || self.sqs.get_queue_url().queue_name(name).send()).await?;
        reply.queue_url.filter(|url| !url.is_empty()).ok_or_else(|| incomplete_reply("sqs:GetQueueUrl", "QueueUrl"))
    }

    pub async fn receive(&self, url: &str) -> Result<Vec<Message>, CloudError> {
        let request = self.sqs.receive_message().queue_url(url).max_number_of_messages(BATCH);
        let request = request.wait_time_seconds(LONG_POLL_SECONDS).visibility_timeout(VISIBILITY_SECONDS);
        Ok(self.send_once("sqs:ReceiveMessage", request.send()).await?.messages.unwrap_or_default())
    }

    pub async fn delete_message(&self, url: &str, receipt: &str) -> Result<(), CloudError> {
        let request = self.sqs.delete_message().queue_url(url).receipt_handle(receipt);
        self.send_with_retries("sqs:DeleteMessage", || request.clone().send()).await?;
        Ok(())
    }
}
