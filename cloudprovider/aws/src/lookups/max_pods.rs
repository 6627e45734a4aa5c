//! nodeadm's `maxPodsExpression`: a CEL expression that works out a node's pod limit from its network interfaces.
//!
//! Only CEL's integer arithmetic and conditions are read. The `cel` crate can overflow the stack on short input.

use tideline_machines::InstanceType;

/// The length limit also bounds how deep the evaluation recurses.
const MAX_EXPRESSION_LENGTH: usize = 200;
/// The binary operators, from the loosest binding to the tightest. Of two that start alike, the longer comes first.
const OPERATORS: [&[&str]; 5] = [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "/", "%"]];

/// An expression that is known to be readable.
#[derive(Debug)]
pub(crate) struct MaxPodsExpression(String);

impl MaxPodsExpression {
    /// Checks the expression. The error is a warning for the operator.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() <= MAX_EXPRESSION_LENGTH && Evaluation::run(text, &InstanceType::default()).is_ok() {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "maxPodsExpression in its user data is not read, as it is more than arithmetic and conditions of up to \
             {MAX_EXPRESSION_LENGTH} characters; tag the group k8s.io/cluster-autoscaler/node-template/resources/pods"
        ))
    }

    /// Returns the pod limit for this hardware, or `None` where nodeadm too would fall back on the network's limit.
    pub fn evaluate(&self, hardware: &InstanceType) -> Option<u32> {
        let pods = i32::try_from(Evaluation::run(&self.0, hardware).ok()??).ok()?;
        u32::try_from(pods).ok().filter(|pods| *pods > 0)
    }
}

/// The text is not an expression of the kind that is read here.
struct Unreadable;

/// The value of an expression, in which a condition is 0 or 1. `None` stands for an overflow or a division by zero,
/// which does no harm in a branch that is not taken.
type Value = Option<i64>;

/// A recursive-descent parser that works out the value as it reads the text.
struct Evaluation<'a> {
    rest: &'a str,
    hardware: &'a InstanceType,
}

impl Evaluation<'_> {
    fn run(text: &str, hardware: &InstanceType) -> Result<Value, Unreadable> {
        let mut evaluation = Evaluation { rest: text.trim_start(), hardware };
        let value = evaluation.conditional()?;
        if evaluation.rest.is_empty() { Ok(value) } else { Err(Unreadable) }
    }

    fn conditional(&mut self) -> Result<Value, Unreadable> {
        let condition = self.binary(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let if_true = self.conditional_before(":")?;
        let if_false = self.conditional()?;
        Ok(condition.and_then(|condition| if condition != 0 { if_true } else { if_false }))
    }

    fn conditional_before(&mut self, end: &str) -> Result<Value, Unreadable> {
        let value = self.conditional()?;
        if self.take(end) { Ok(value) } else { Err(Unreadable) }
    }

    fn binary(&mut self, level: usize) -> Result<Value, Unreadable> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some(operator) = operators.iter().find(|operator| self.take(operator)) {
            let right = self.binary(level + 1)?;
            left = left.zip(right).and_then(|(left, right)| apply(operator, left, right));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Value, Unreadable> {
        if self.take("(") {
            return self.conditional_before(")");
        }
        if self.take("-") {
            return Ok(self.operand()?.and_then(i64::checked_neg));
        }
        let is_in_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
        let (word, rest) = self.rest.split_at(self.rest.find(|next| !is_in_word(next)).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        let interfaces = i64::from(self.hardware.interfaces);
        let addresses = i64::from(self.hardware.addresses_per_interface);
        match word {
            "default_enis" => Ok(Some(interfaces)),
            "ips_per_eni" => Ok(Some(addresses)),
            "max_pods" => Ok(interfaces.checked_mul(addresses - 1).and_then(|pods| pods.checked_add(2))),
            number => number.parse().map(Some).map_err(|_| Unreadable),
        }
    }

    /// Moves past the token if it comes next.
    fn take(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest.trim_start();
        true
    }
}

fn apply(operator: &str, left: i64, right: i64) -> Value {
    let holds = match operator {
        "+" => return left.checked_add(right),
        "-" => return left.checked_sub(right),
        "*" => return left.checked_mul(right),
        "/" => return left.checked_div(right),
        "%" => return left.checked_rem(right),
        "||" => left != 0 || right != 0,
        "&&" => left != 0 && right != 0,
        "==" => left == right,
        "!=" => left != right,
        "<=" => left <= right,
        ">=" => left >= right,
        "<" => left < right,
        _ => left > right,
    };
    Some(holds.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn on_an_m5_large(text: &str) -> Result<Option<u32>, String> {
        Ok(MaxPodsExpression::parse(text)?.evaluate(&InstanceType::built_in("m5.large").unwrap()))
    }

    #[test]
    fn an_expression_gives_what_nodeadm_would_work_out() {
        for (text, pods) in [
            ("((default_enis - 1) * (ips_per_eni - 1)) + 2", Some(20)),
            ("max_pods + 2", Some(31)),
            ("max_pods < 25 ? max_pods : 25", Some(25)),
            ("max_pods - 29", None),
            ("max_pods / 0", None),
            ("9223372036854775807 + max_pods", None),
            ("2 + default_enis * 4 - 10 / 5 - -1", Some(13)),
            ("default_enis >= 4 && max_pods != 0 ? 1 / 0 : ips_per_eni == 10 || 1 > 2 ? 7 : 8", Some(7)),
        ] {
            assert_eq!(on_an_m5_large(text), Ok(pods), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused_with_the_tag_that_helps() {
        assert_eq!(on_an_m5_large(&format!("{}7{}", "(".repeat(99), ")".repeat(99))), Ok(Some(7)));
        for text in ["[1, 2].map(x, x)[0]", "max_pods +", "", "(1", "1 ? 2", "unknown + 1", &["1"; 101].join("+")] {
            assert!(on_an_m5_large(text).unwrap_err().contains("resources/pods"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_a_positive_limit_or_none(text in "(max_pods|[0-9]{1,20}|[-+*/%()<>=!&|?: ux]){0,12}") {
            prop_assert_ne!(on_an_m5_large(&text), Ok(Some(0)));
        }
    }
}
