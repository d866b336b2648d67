//! Holds the files in `deploy/` to the program's flags, routes and versions.

use clap::Parser;
use serde_json::Value;
use tiderace::unstable::ServerOptions;

use crate::{Cli, Command};

// Through a link, which `cargo package` follows.
const UNIT: &str = include_str!("../../../tests/deploy/tiderace.service");
const DOCKERFILE: &str = include_str!("../../../tests/deploy/Dockerfile");
const MANIFEST: &str = include_str!("../../../tests/deploy/kubernetes.yaml");
/// The router is tested against it.
const OPENAPI: &str = include_str!("../../../openapi.json");

/// What follows `prefix` in each line that starts with it. There has to be one.
fn values<'a>(file: &'a str, prefix: &str) -> Vec<&'a str> {
    let values: Vec<_> = file.lines().filter_map(|line| line.trim_start().strip_prefix(prefix)).collect();
    assert!(!values.is_empty(), "no line starts with {prefix}");
    values
}

fn server_options(line: &str) -> ServerOptions {
    assert!(!line.contains('$'), "a variable is not set in {line}");
    let cli = Cli::try_parse_from(line.split_whitespace()).unwrap();
    let Command::Server(args) = cli.command else { panic!("{line} is no server") };
    args.options(cli.log_level).unwrap()
}

#[test]
fn unit_runs_a_server_on_loopback_in_its_state_directory() {
    let mut line = values(UNIT, "ExecStart=")[0].to_owned();
    for (name, value) in values(UNIT, "Environment=").iter().map(|setting| setting.split_once('=').unwrap()) {
        line = line.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
    }
    let options = server_options(&line);
    assert_eq!(options.addr, "127.0.0.1:8300");
    assert_eq!(options.data_dir, Some(format!("/var/lib/{}", values(UNIT, "StateDirectory=")[0]).into()));
}

#[test]
fn image_is_built_by_the_minimum_rust_and_runs_a_command() {
    assert!(values(DOCKERFILE, "FROM rust:")[0].starts_with(concat!(env!("CARGO_PKG_RUST_VERSION"), "-")));
    let words = |prefix| serde_json::from_str::<Vec<String>>(values(DOCKERFILE, prefix)[0]).unwrap();
    Cli::try_parse_from([words("ENTRYPOINT "), words("CMD ")].concat()).unwrap();
    assert_eq!(values(MANIFEST, "image: "), [concat!("tiderace:", env!("CARGO_PKG_VERSION"))]);
}

#[test]
fn pod_runs_a_server_on_its_port_and_volume_under_its_name() {
    let arguments = MANIFEST.split_once("args:\n").unwrap().1.lines().map_while(|it| it.trim().strip_prefix("- "));
    let mut line = format!("cdc {}", Vec::from_iter(arguments).join(" "));
    for name in values(MANIFEST, "- name: ") {
        line = line.replace(&format!("$({name})"), name);
    }
    let options = server_options(&line);
    let [port, service, volume] = ["containerPort: ", "serviceName: ", "mountPath: "].map(|it| values(MANIFEST, it)[0]);
    assert_eq!(options.addr, format!("0.0.0.0:{port}"));
    assert_eq!(options.advertise_addr, Some(format!("POD_NAME.{service}.POD_NAMESPACE.svc:{port}")));
    assert_eq!(options.data_dir, Some(volume.into()));
}

#[test]
fn probes_ask_routes_that_exist_and_need_no_user() {
    let document: Value = serde_json::from_str(OPENAPI).unwrap();
    for path in values(MANIFEST, "path: ") {
        let operation = &document["paths"][path]["get"];
        assert!(operation.is_object() && operation.get("security").is_none(), "{path}");
    }
}
