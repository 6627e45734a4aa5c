//! moto's server, and just enough of AWS's protocols to set things up in it.

use http::Request;
use serde_json::{Value, json};

use super::REGION;
use super::group::{CLUSTER, Group, Launch};
use crate::host::Port;
use crate::process::{Folder, Process};
use crate::programs::moto_server;
use crate::web::{Client, Reply};

pub(crate) const IMAGE: &str = "ami-0123456789abcdef0";
const ROOT_DEVICE: &str = "/dev/xvda";
pub(crate) const DISK_GIB: u64 = 80;
/// The instance type in a mixed policy's launch template, which its override replaces.
pub(super) const OVERRIDDEN_TYPE: &str = "t3.nano";

pub(super) struct Moto {
    pub(super) process: Process,
    client: Client,
    _port: Port,
}

impl Moto {
    pub(super) fn start(folder: &Folder) -> Self {
        let images = json!([{
            "ami_id": IMAGE, "name": "amazon-eks-node-al2023-x86_64-standard-1.34", "description": "An EKS node",
            "owner_id": "123456789012", "public": true, "state": "available", "image_type": "machine",
            "image_location": "amazon/eks", "architecture": "x86_64", "platform": null, "sriov": "simple",
            "root_device_type": "ebs", "root_device_name": ROOT_DEVICE, "virtualization_type": "hvm",
            "hypervisor": "xen",
        }]);
        let port = Port::reserve();
        let mut command = moto_server();
        command.args(["--host", "127.0.0.1", "--port", &port.address.port().to_string()]);
        command.env("MOTO_AMIS_PATH", folder.write("images.json", images.to_string()));
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        let process = Process::spawn("moto", &mut command, folder);
        let client = Client::new(&port.url(), Vec::new());
        process.until("moto answers", || client.get("/moto-api/").is_ok());
        Self { process, client, _port: port }
    }

    pub(super) fn send(&self, request: Request<Vec<u8>>) -> Reply {
        self.client.send(request).unwrap_or_else(|error| panic!("moto: {error}"))
    }

    /// A call that must succeed. `params` is a JSON object, which is flattened as the query protocol wants.
    pub(super) fn call(&self, service: &str, action: &str, params: &Value) -> String {
        let reply = self.send(query(service, action, params));
        assert!(reply.status.is_success(), "moto refused {action}: {}", reply.body);
        reply.body
    }

    pub(super) fn call_sqs(&self, action: &str, params: &Value) -> Value {
        let mut request = request("sqs", "/", "application/x-amz-json-1.0", params.to_string());
        request.headers_mut().insert("x-amz-target", format!("AmazonSQS.{action}").parse().expect("it is plain text"));
        let reply = self.send(request);
        assert!(reply.status.is_success(), "moto refused {action}: {}", reply.body);
        reply.json()
    }

    pub(super) fn create(&self, group: &Group) {
        let Group { name, instance_type, .. } = group;
        let tags: Vec<_> = group.all_tags().iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
        let mut params = json!({
            "AutoScalingGroupName": name, "AvailabilityZones": group.zones, "Tags": tags,
            "MinSize": group.min, "MaxSize": group.max, "DesiredCapacity": group.initial_size,
        });
        let disks = json!([{"DeviceName": ROOT_DEVICE, "Ebs": {"VolumeSize": DISK_GIB}}]);
        let template = |instance_type: &str| {
            let data = json!({"ImageId": IMAGE, "InstanceType": instance_type, "BlockDeviceMapping": disks});
            self.call("ec2", "CreateLaunchTemplate", &json!({"LaunchTemplateName": name, "LaunchTemplateData": data}));
            json!({"LaunchTemplateName": name, "Version": "$Latest"})
        };
        match group.launch {
            Launch::Template => params["LaunchTemplate"] = template(instance_type),
            Launch::Configuration => {
                let configuration = json!({
                    "LaunchConfigurationName": name, "ImageId": IMAGE, "InstanceType": instance_type,
                    "BlockDeviceMappings": disks,
                });
                self.call("autoscaling", "CreateLaunchConfiguration", &configuration);
                params["LaunchConfigurationName"] = json!(name);
            }
            Launch::MixedPolicy => {
                let types = std::iter::once(instance_type).chain(&group.other_types);
                params["MixedInstancesPolicy"] = json!({"LaunchTemplate": {
                    "LaunchTemplateSpecification": template(OVERRIDDEN_TYPE),
                    "Overrides": Vec::from_iter(types.map(|name| json!({"InstanceType": name}))),
                }});
                if group.spot {
                    params["MixedInstancesPolicy"]["InstancesDistribution"] =
                        json!({"OnDemandPercentageAboveBaseCapacity": 0});
                }
            }
            Launch::ManagedNodeGroup => {
                params["LaunchTemplate"] = template(instance_type);
                self.create_node_group(group);
            }
        }
        self.call("autoscaling", "CreateAutoScalingGroup", &params);
        if !group.rebalances_zones {
            let params = json!({"AutoScalingGroupName": name, "ScalingProcesses": ["AZRebalance"]});
            self.call("autoscaling", "SuspendProcesses", &params);
        }
    }

    fn create_node_group(&self, group: &Group) {
        let post = |path: &str, body: Value| self.send(request("eks", path, "application/json", body.to_string()));
        let role = "arn:aws:iam::123456789012:role/lab";
        // Refused from the second node group on, since the cluster exists by then.
        post("/clusters", json!({"name": CLUSTER, "roleArn": role, "resourcesVpcConfig": {}}));
        let taints: Vec<_> = group
            .taints
            .iter()
            .map(|(key, value)| json!({"key": key, "value": value, "effect": "NO_SCHEDULE"}))
            .collect();
        let node_group = json!({
            "nodegroupName": group.node_group, "nodeRole": role, "subnets": ["subnet-1"], "diskSize": DISK_GIB,
            "instanceTypes": [group.instance_type], "labels": group.labels, "taints": taints,
        });
        let reply = post(&format!("/clusters/{CLUSTER}/node-groups"), node_group);
        assert!(reply.status.is_success(), "moto refused the node group: {}", reply.body);
    }
}

/// moto checks no signature, but finds the service and region in its scope.
fn request(service: &str, path: &str, media_type: &str, body: String) -> Request<Vec<u8>> {
    let scope = format!("lab/20260101/{REGION}/{service}/aws4_request");
    let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    let request = Request::post(path).header("authorization", signature).header("content-type", media_type);
    request.body(body.into_bytes()).expect("the path is valid")
}

pub(super) fn query(service: &str, action: &str, params: &Value) -> Request<Vec<u8>> {
    let (version, list_infix) = if service == "ec2" { ("2016-11-15", "") } else { ("2011-01-01", ".member") };
    let mut form = format!("Action={action}&Version={version}");
    flatten(&mut form, "", params, list_infix);
    request(service, "/", "application/x-www-form-urlencoded", form)
}

fn flatten(form: &mut String, name: &str, value: &Value, list_infix: &str) {
    match value {
        Value::Object(fields) => {
            for (field, value) in fields {
                flatten(form, format!("{name}.{field}").trim_start_matches('.'), value, list_infix);
            }
        }
        Value::Array(items) => {
            for (number, item) in (1..).zip(items) {
                flatten(form, &format!("{name}{list_infix}.{number}"), item, list_infix);
            }
        }
        Value::String(text) => {
            form.push_str(&format!("&{name}="));
            form.extend(text.bytes().map(|byte| format!("%{byte:02X}")));
        }
        plain => form.push_str(&format!("&{name}={plain}")),
    }
}

/// The text of each `<tag>` in one of moto's answers, for tags that do not nest.
pub(super) fn texts<'a>(xml: &'a str, tag: &str) -> Vec<&'a str> {
    let close = format!("</{tag}>");
    xml.split(&format!("<{tag}>")).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
}
