//! Keeps the SDK from making a whole reply out of a partial one.
//!
//! The SDK reads XML that breaks off as far as it goes, and gives a required field that is missing a default: a
//! desired capacity of 0, or an empty list of groups. Acting on either could terminate instances that hold work.

use std::error::Error;
use std::fmt;

use aws_sdk_autoscaling::config::interceptors::{
    AfterDeserializationInterceptorContextRef, FinalizerInterceptorContextMut,
};
use aws_sdk_autoscaling::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_autoscaling::error::BoxError;
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::DescribeAutoScalingGroupsOutput;
use aws_sdk_autoscaling::types::AutoScalingGroup;
use aws_smithy_xml::decode::{Document, ScopedDecoder};

/// Each pair is the root element of a reply, and the list that AWS sends in it even when that list is empty.
const REQUIRED_LISTS: [(&str, &str); 4] = [
    ("DescribeAutoScalingGroupsResponse", "AutoScalingGroups"),
    ("DescribeAutoScalingInstancesResponse", "AutoScalingInstances"),
    ("DescribeInstanceRefreshesResponse", "InstanceRefreshes"),
    ("DescribeScalingActivitiesResponse", "Activities"),
];

/// The way in which a reply is incomplete.
#[derive(Debug)]
pub(super) enum PartialReply {
    Truncated,
    Lacks(&'static str),
}

impl fmt::Display for PartialReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => f.write_str("the reply is not a whole XML document"),
            Self::Lacks(list) => write!(f, "the reply has no {list}"),
        }
    }
}

impl Error for PartialReply {}

/// Fails a call whose reply is partial, and unsets the fields of a group that the SDK made up.
#[derive(Debug)]
pub(super) struct ReplyCheck;

impl Intercept for ReplyCheck {
    fn name(&self) -> &'static str {
        "ReplyCheck"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        match response.body().bytes() {
            Some(body) if response.status().is_success() => Ok(check_whole(body)?),
            _ => Ok(()),
        }
    }

    fn modify_before_attempt_completion(
        &self,
        context: &mut FinalizerInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // A body that has been read is shared, so this copies nothing.
        let body = context.response().and_then(|response| response.body().try_clone());
        if let Some(Ok(output)) = context.output_or_error_mut()
            && let Some(output) = output.downcast_mut::<DescribeAutoScalingGroupsOutput>()
            && let Some(groups) = &mut output.auto_scaling_groups
        {
            let body = body.as_ref().and_then(|body| body.bytes()).ok_or(PartialReply::Truncated)?;
            unset_defaulted_fields(groups, body)?;
        }
        Ok(())
    }
}

/// Checks that the XML closes every element that it opens, and has the list that its kind of reply requires.
fn check_whole(body: &[u8]) -> Result<(), PartialReply> {
    let document = || Document::try_from(body).map_err(|_| PartialReply::Truncated);
    let last_depth = document()?.try_fold(None, |_, token| token.map(|(_, depth)| Some(depth)));
    if !matches!(last_depth, Ok(Some(0))) {
        return Err(PartialReply::Truncated);
    }
    let mut document = document()?;
    let root = document.next_start_element().ok_or(PartialReply::Truncated)?;
    let Some((_, list)) = REQUIRED_LISTS.into_iter().find(|(name, _)| root.matches(name)) else { return Ok(()) };
    let mut elements = std::iter::from_fn(|| document.next_start_element());
    if elements.any(|element| element.matches(list)) { Ok(()) } else { Err(PartialReply::Lacks(list)) }
}

/// Unsets the fields that `body` lacks and the SDK filled with defaults. `groups` is what the SDK made of `body`, so
/// the two list the same groups in the same order.
fn unset_defaulted_fields(groups: &mut [AutoScalingGroup], body: &[u8]) -> Result<(), BoxError> {
    let mut document = Document::try_from(body)?;
    let mut response = document.root_element()?;
    let mut result = response.next_tag().ok_or(PartialReply::Truncated)?;
    while let Some(mut list) = result.next_tag() {
        if list.start_el().matches("AutoScalingGroups") {
            for_each_member(&mut list, groups, unset_in_group);
        }
    }
    Ok(())
}

fn unset_in_group(element: &mut ScopedDecoder, group: &mut AutoScalingGroup) {
    let min = group.min_size.take();
    let max = group.max_size.take();
    let desired = group.desired_capacity.take();
    while let Some(mut field) = element.next_tag() {
        match field.start_el().local() {
            "MinSize" => group.min_size = min,
            "MaxSize" => group.max_size = max,
            "DesiredCapacity" => group.desired_capacity = desired,
            "Instances" => {
                let instances = group.instances.as_deref_mut().unwrap_or_default();
                for_each_member(&mut field, instances, |element, instance| {
                    if !has_field(element, "LifecycleState") {
                        instance.lifecycle_state = None;
                    }
                });
            }
            _ => {}
        }
    }
}

/// Visits each `member` element of an XML list together with the item that the SDK made of it.
fn for_each_member<T>(list: &mut ScopedDecoder, items: &mut [T], visit: impl Fn(&mut ScopedDecoder, &mut T)) {
    let mut items = items.iter_mut();
    while let Some(mut element) = list.next_tag() {
        if element.start_el().matches("member")
            && let Some(item) = items.next()
        {
            visit(&mut element, item);
        }
    }
}

fn has_field(element: &mut ScopedDecoder, name: &str) -> bool {
    std::iter::from_fn(|| element.next_tag().map(|field| field.start_el().matches(name))).any(|matches| matches)
}
