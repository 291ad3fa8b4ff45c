//! The cloud role maker, against cases recorded from Paddle 2.6.2 and against wrong variables.

use std::collections::BTreeMap;

use oarlock_rolemaker::{Role, RoleError};
use serde_json::{Value, json};

const SERVERS: &str = "PADDLE_PSERVERS_IP_PORT_LIST";

fn cloud_cases() -> Vec<Value> {
    let file: Value = serde_json::from_str(include_str!("cases/role-cases.json")).unwrap();
    let cases = file["cases"].as_array().unwrap().iter();
    cases.filter(|case| case["maker"] == "cloud").cloned().collect()
}

/// Resolves a recorded case's environment after `changes`.
fn changed(case: &str, changes: &[(&str, &str)]) -> Result<Role, RoleError> {
    let case = cloud_cases().into_iter().find(|each| each["name"] == case).unwrap();
    let mut vars: BTreeMap<String, String> = serde_json::from_value(case["env"].clone()).unwrap();
    vars.extend(changes.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    Role::from_vars(&vars)
}

fn assert_named(case: &str, variable: &str, value: &str) {
    let message = changed(case, &[(variable, value)]).unwrap_err().to_string();
    assert!(message.contains(variable) && message.contains(value), "{variable}={value}: {message}");
}

#[test]
fn recorded_cases_match() {
    let cases = cloud_cases();
    assert_eq!(cases.len(), 21);
    for case in cases.iter().filter(|case| case["quirk"].is_null()) {
        let name = case["name"].as_str().unwrap();
        match changed(name, &[]) {
            Ok(role) => assert_eq!(json!(role), case["expected"], "{name}"),
            Err(error) => {
                let at_fault = case["error"]["at_fault"].as_array();
                for variable in at_fault.unwrap_or_else(|| panic!("{name}: {error}")) {
                    assert!(error.to_string().contains(variable.as_str().unwrap()), "{error}");
                }
            }
        }
    }
}

#[test]
fn recorded_quirks_are_put_right() {
    let error = |case| changed(case, &[]).unwrap_err().to_string();
    assert!(error("role_without_server_list").contains(SERVERS));
    assert!(error("trainer_id_out_of_range").contains("PADDLE_TRAINER_ID is \"5\""));
    assert_eq!(changed("trailing_comma_in_server_list", &[]).unwrap().server_endpoints().len(), 2);
}

#[test]
fn a_wrong_variable_is_named_with_its_value() {
    let wrong: [(&str, &[&str]); 7] = [
        ("PADDLE_TRAINERS_NUM", &["0", "-1", "two", "99999999999999999999", "10001", ""]),
        ("PADDLE_TRAINER_ID", &["2", "1.0"]),
        ("PADDLE_PORT", &["0", "65536", "http"]),
        ("POD_IP", &["a b", "10.0.0.1:80", "\u{fffd}"]),
        ("TRAINING_ROLE", &["COORDINATOR", "HETER"]),
        ("PADDLE_TRAINER_ENDPOINTS", &["host"]),
        (SERVERS, &["", ",", "a", "a:0", ":1", "a:1,A:1", "::1:80", "[::1]", "http://a:1"]),
    ];
    for (variable, values) in wrong {
        values.iter().for_each(|value| assert_named("trainer_minimal", variable, value));
    }
    for (variable, value) in [
        ("STAGE_ID", "4"),
        ("STAGE_NUM", "1"),
        ("PADDLE_STAGE_TRAINERS_NUM", "[2, 2]"),
        ("HETER_DEVICE_TYPE", "tpu"),
        ("PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST", ""),
        ("PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST", ""),
    ] {
        assert_named("legacy_launch_heter_stage_2", variable, value);
    }
}

#[test]
fn ipv6_addresses_match_however_they_are_spelled() {
    let changes = [(SERVERS, "name:36001, [0:0::1]:36001"), ("POD_IP", "::1")];
    let role = changed("server_index_by_host_and_port", &changes).unwrap();
    assert_eq!((role.index(), role.current_endpoint()), (1, Some("[::1]:36001")));
}

#[test]
fn the_store_is_on_server_0() {
    let store = |case, changes| changed(case, changes).unwrap().store_endpoint();
    assert_eq!(store("trainer_minimal", &[]).unwrap(), "127.0.0.1:36001");
    assert_eq!(store("launch_counts_trainer_0", &[]).unwrap(), "127.0.0.1:51706");

    let file_store = [("PADDLE_GLOO_RENDEZVOUS", "2")];
    let error = store("launch_counts_trainer_0", &file_store).unwrap_err();
    assert!(error.to_string().contains("PADDLE_GLOO_RENDEZVOUS"));
    assert!(store("legacy_launch_server_0", &file_store).is_ok(), "gloo is off");
}

#[test]
fn local_trainers_share_a_host() {
    let local = |changes| changed("trainer_minimal", changes).unwrap().local_trainers();
    assert_eq!(local(&[]), 2);
    assert_eq!(local(&[(SERVERS, "a:1")]), 1);
    assert_eq!(local(&[("PADDLE_TRAINER_ENDPOINTS", "a:1,a:2"), ("POD_IP", "a")]), 2);
    assert_eq!(local(&[("PADDLE_TRAINER_ENDPOINTS", "a:1,b:1"), ("POD_IP", "a")]), 1);
    assert_eq!(local(&[("PADDLE_TRAINER_ENDPOINTS", "a:1,b:1"), ("POD_IP", "c")]), 1);
    assert_eq!(Role::stand_alone().local_trainers(), 1);
}
