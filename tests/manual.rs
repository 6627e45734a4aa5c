//! Each `console` block in the README and the manual shows what the binary really prints.
//!
//! After a change to the output, `TRYCMD=overwrite cargo test --workspace --test manual` rewrites the blocks.

#[test]
fn the_commands_print_what_the_manual_shows() {
    // An example saves a snapshot there, wherever Cargo puts its own files.
    std::fs::create_dir_all("target").unwrap();
    trycmd::TestCases::new()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        .env("COLUMNS", "120")
        .env("KUBECONFIG", "/dev/null")
        .case("README.md")
        .case("docs/*.md");
}
