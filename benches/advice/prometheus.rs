//! Stands in for Prometheus, so that only Tideline's own time is measured. Each answer has the size of a real one.
//!
//! Replicas fall to half at night, and containers use 40% of what they request.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tideline_core::decode::quantity_in;

const USED_SHARE: f64 = 0.4;

#[derive(Default)]
pub struct StandIn {
    /// The labels of each pod's container, with its cores and bytes.
    containers: Vec<(String, [f64; 2])>,
    /// The labels of each owner, with its number of pods, and the cores and bytes of each.
    owners: BTreeMap<String, (f64, [f64; 2])>,
}

impl StandIn {
    pub fn add(&mut self, pod: &Value) {
        let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
        let requests = ["cpu", "memory"].map(|name| quantity_in(&requests[name]).unwrap().millis() as f64 / 1000.0);
        let (namespace, owner) = (&pod["metadata"]["namespace"], &pod["metadata"]["ownerReferences"][0]);
        let container = json!({"namespace": namespace, "pod": pod["metadata"]["name"], "container": "main",
            "owner_kind": owner["kind"], "owner_name": owner["name"]});
        self.containers.push((container.to_string(), requests));
        if owner["kind"] != "DaemonSet" {
            let labels = json!({"namespace": namespace, "owner_kind": owner["kind"], "owner_name": owner["name"]});
            self.owners.entry(labels.to_string()).or_insert((0.0, requests)).0 += 1.0;
        }
    }

    /// Returns the URL.
    pub fn serve(self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || listener.incoming().for_each(|stream| self.answer(stream.unwrap())));
        url
    }

    fn answer(&self, mut stream: TcpStream) {
        let mut request = BufReader::new(&stream);
        let headers = Vec::from_iter(request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        let length = headers.iter().find_map(|header| header.strip_prefix("content-length: ")).unwrap();
        let form = std::io::read_to_string(request.take(length.parse().unwrap())).unwrap();
        let number = |name: &str| form.split('&').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
        let series = match number("start=").zip(number("end=")) {
            Some((start, end)) => self.demand(&form, start, end),
            None => self.usage(&form),
        };
        let body = format!(r#"{{"status":"success","data":{{"result":[{}]}}}}"#, series.join(","));
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    fn demand(&self, query: &str, start: u64, end: u64) -> Vec<String> {
        let series = |(labels, (pods, [cores, bytes])): (&String, &(f64, [f64; 2]))| {
            let of_a_pod = match query {
                _ if query.contains("gpu") => return None,
                _ if query.contains("cpu") => 1000.0 * cores,
                _ if query.contains("memory") => *bytes,
                _ => 1.0,
            };
            let sample = |at: u64| {
                let share = 0.75 + 0.25 * (TAU * (at - start) as f64 / 86_400.0).cos();
                format!(r#"[{at},"{}"]"#, (pods * share).ceil() * of_a_pod)
            };
            let values = Vec::from_iter((start..=end).step_by(600).map(sample));
            Some(format!(r#"{{"metric":{labels},"values":[{}]}}"#, values.join(",")))
        };
        self.owners.iter().filter_map(series).collect()
    }

    fn usage(&self, query: &str) -> Vec<String> {
        let series = |(labels, [cores, bytes]): &(String, [f64; 2])| {
            let value = match query {
                _ if query.contains("count_over_time") => 24.0,
                _ if query.contains("quantile") => 1000.0 * cores * USED_SHARE,
                _ if query.contains("container_cpu") => cores * USED_SHARE,
                _ if query.contains("container_memory") => bytes * USED_SHARE,
                _ if query.contains("kube_pod_owner") => 1.0,
                _ => return None,
            };
            Some(format!(r#"{{"metric":{labels},"value":[0,"{value}"]}}"#))
        };
        self.containers.iter().filter_map(series).collect()
    }
}
