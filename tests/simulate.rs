//! `tideline simulate`, as a user runs it.

use std::process::{Command, Output};

fn simulate(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tideline")).arg("simulate").args(arguments).output().unwrap()
}

#[test]
fn the_flash_sale_falls_back_to_on_demand() {
    let output = simulate(&["examples/flash-sale.yaml"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("raised group on-demand"));
}
