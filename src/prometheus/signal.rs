//! Reads the one number that a `--signal` stands for.

use serde_json::Value;

use crate::{Client, Failure, Limit};

/// A query that lacks its `sum()` must not make the autoscaler hold a whole cluster's series.
const LIMIT: Limit = Limit { bytes: 1 << 20, advice: "1 MiB; put the query in sum() or max()" };

impl Client {
    /// Returns the query's present value. The error is a clause that can follow "as".
    pub fn read_signal(&self, query: &str) -> Result<f64, String> {
        let result = self.ask::<Vec<Value>>("query", &[("query", query)], LIMIT);
        only_number(&result.map_err(|(Failure::OfTheServer(cause) | Failure::OfTheQuery(cause))| cause)?)
    }
}

/// A scalar is a time and a value, and a vector is a list of series.
fn only_number(result: &[Value]) -> Result<f64, String> {
    let value = match result {
        [] => return Err("its query has no result; add `or vector(0)` if that is normal".into()),
        [Value::Number(_), value] => value,
        [series] => &series["value"][1],
        several => return Err(format!("its query gives {} series; put it in sum() or max()", several.len())),
    };
    value.as_str().and_then(|text| text.parse().ok()).ok_or_else(|| "its query does not give one number".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_scalar_or_one_sample_is_a_value() {
        let read = |result: Value| only_number(result.as_array().unwrap());
        let series = json!({"metric": {}, "value": [1.5, "40"]});
        assert_eq!([json!([1.5, "2e3"]), json!([series])].map(read), [Ok(2000.0), Ok(40.0)]);
        assert_eq!(read(json!([1.5, "+Inf"])), Ok(f64::INFINITY));
        for (result, problem) in [
            (json!([]), "no result"),
            (json!([series, series]), "2 series"),
            (json!([{"metric": {}, "values": [[1, "2"]]}]), "one number"),
            (json!([1.5, "text"]), "one number"),
        ] {
            assert!(read(result).unwrap_err().contains(problem), "{problem}");
        }
    }
}
