//! The SQS queue on which AWS announces interruptions.

use std::time::Duration;

use tideline_cloudprovider::{Interruption, InterruptionCause, QueueMessage};
use tideline_core::model::Time;

const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MESSAGES_PER_RECEIVE: usize = 10;

/// As in SQS, a message that was received comes back after the visibility timeout unless it is deleted.
#[derive(Default)]
pub struct Queue {
    messages: Vec<Message>,
    sent: u64,
}

struct Message {
    receipt: String,
    instance: String,
    cause: InterruptionCause,
    at: Time,
    hidden_until: Time,
}

impl Queue {
    pub fn send(&mut self, instance: &str, cause: InterruptionCause, at: Time) {
        self.sent += 1;
        self.messages.push(Message {
            receipt: self.sent.to_string(),
            instance: instance.into(),
            cause,
            at,
            hidden_until: at,
        });
    }

    pub fn receive(&mut self, now: Time) -> Vec<QueueMessage> {
        let deliver = |message: &mut Message| {
            message.hidden_until = now + VISIBILITY_TIMEOUT;
            let interruption = Interruption {
                instance: message.instance.clone(),
                cause: message.cause.clone(),
                age: now - message.at,
            };
            QueueMessage { receipt: message.receipt.clone(), interruptions: vec![interruption] }
        };
        self.messages
            .iter_mut()
            .filter(|message| message.hidden_until <= now)
            .take(MAX_MESSAGES_PER_RECEIVE)
            .map(deliver)
            .collect()
    }

    pub fn delete(&mut self, receipt: &str) {
        self.messages.retain(|message| message.receipt != receipt);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }
}
