#!/usr/bin/env python3
"""Writes the built-in instance-type table from the output of `aws ec2 describe-instance-types`.

    aws ec2 describe-instance-types --region us-east-1 --output json > us-east-1.json
    scripts/instance_types.py --source "us-east-1, $(date +%F)" us-east-1.json > data/instance-types.txt

No region has every type, so give several files to cover more. A later file wins.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

COLUMNS = (
    "name arm vcpus memory_mib interfaces addresses_per_interface ebs_attachments attachments_shared "
    "instance_store_gb nvidia_gpus amd_gpus gaudis neuron_devices neuron_cores"
)


def interfaces(network: Json) -> int:
    """Counts those of the default card, the only one that gives pods their addresses."""
    for card in network.get("NetworkCards", []):
        if card["NetworkCardIndex"] == network.get("DefaultNetworkCardIndex", 0):
            return int(card["MaximumNetworkInterfaces"])
    return int(network["MaximumNetworkInterfaces"])


def gpus(info: Json, maker: str) -> int:
    """A slice of a GPU has a count of zero, and appears on the node as one device."""
    return sum(
        gpu.get("Count") or gpu.get("LogicalGpuCount", 0)
        for gpu in info.get("GpuInfo", {}).get("Gpus", [])
        if gpu["Manufacturer"].lower() == maker
    )


def row(info: Json) -> str:
    network, ebs = info["NetworkInfo"], info.get("EbsInfo", {})
    neurons = info.get("NeuronInfo", {}).get("NeuronDevices", [])
    numbers = [
        any(name.startswith("arm64") for name in info["ProcessorInfo"]["SupportedArchitectures"]),
        info["VCpuInfo"]["DefaultVCpus"],
        info["MemoryInfo"]["SizeInMiB"],
        interfaces(network),
        network["Ipv4AddressesPerInterface"],
        ebs.get("MaximumEbsAttachments", 0),
        ebs.get("AttachmentLimitType") != "dedicated" and info.get("Hypervisor") != "xen",
        info.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
        gpus(info, "nvidia"),
        gpus(info, "amd"),
        gpus(info, "habana"),
        sum(device["Count"] for device in neurons),
        sum(device["Count"] * device["CoreInfo"]["Count"] for device in neurons),
    ]
    while numbers and not numbers[-1]:
        numbers.pop()
    return " ".join([info["InstanceType"], *(str(int(number)) for number in numbers)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", required=True, help="where the data is from, and its date")
    parser.add_argument("files", nargs="+", type=Path, help="JSON from `aws ec2 describe-instance-types`")
    arguments = parser.parse_args()

    rows: dict[str, str] = {}
    for path in arguments.files:
        try:
            rows |= {info["InstanceType"]: row(info) for info in json.loads(path.read_bytes())["InstanceTypes"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path}: {error!r}; give the JSON output of `aws ec2 describe-instance-types`")

    print("# Written by scripts/instance_types.py. Zeros at the end of a row are left out.")
    print("# Source:", " ".join(arguments.source.split()))
    print("#", COLUMNS)
    for name in sorted(rows):
        print(rows[name])


if __name__ == "__main__":
    main()
