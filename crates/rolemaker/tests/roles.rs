//! The role makers, against cases recorded from Paddle 2.6.2 and against wrong variables.

use std::time::Duration;

use oarlock_rolemaker::{
    Environment, GeneralOptions, PeerExchange, Role, RoleError, RoleKind, Store, UserDefinedRole,
};
use serde_json::{Value, from_value, json};

const SERVERS: &str = "PADDLE_PSERVERS_IP_PORT_LIST";
const OPERATOR: &str = "operator_server_with_trainer_id_set";

fn cases() -> Vec<Value> {
    let file: Value = serde_json::from_str(include_str!("cases/role-cases.json")).unwrap();
    file["cases"].as_array().unwrap().clone()
}

fn case(name: &str) -> Value {
    cases().into_iter().find(|each| each["name"] == name).unwrap()
}

fn environment(name: &str, changes: &[(&str, &str)]) -> Environment {
    let mut vars: Environment = from_value(case(name)["env"].clone()).unwrap();
    vars.extend(changes.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    vars
}

/// Resolves a recorded case after `changes` to its environment. Cloud cases leave the choice of
/// maker open, so they also show that no such environment is mistaken for pslib's.
fn changed(name: &str, changes: &[(&str, &str)]) -> Result<Role, RoleError> {
    let (case, vars) = (case(name), environment(name, changes));
    let args = &case["args"];
    match case["maker"].as_str().unwrap() {
        "cloud" => Role::from_vars(&vars),
        "general" => {
            let mut options = GeneralOptions::default();
            let seconds = |key: &str| args[key].as_u64().map(Duration::from_secs);
            options.http_ip_port = from_value(args["http_ip_port"].clone()).unwrap();
            options.path = from_value(args["path"].clone()).unwrap();
            options.init_timeout = seconds("init_timeout_seconds").unwrap_or(options.init_timeout);
            options.run_timeout = seconds("run_timeout_seconds").unwrap_or(options.run_timeout);
            Role::general(&vars, &options)
        }
        _ => {
            let is_server = args["role"] == "server";
            let new = if is_server { UserDefinedRole::server } else { UserDefinedRole::worker };
            let mut role = new(from_value(args["current_id"].clone()).unwrap());
            role.server_endpoints = from_value(args["server_endpoints"].clone()).unwrap();
            role.worker_num = from_value(args["worker_num"].clone()).unwrap_or(0);
            Role::user_defined(&role)
        }
    }
}

fn assert_named(case: &str, variable: &str, value: &str) {
    let message = changed(case, &[(variable, value)]).unwrap_err().to_string();
    assert!(message.contains(variable) && message.contains(value), "{variable}={value}: {message}");
}

#[test]
fn recorded_cases_match() {
    let cases = cases();
    assert_eq!(cases.len(), 28);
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

    let mut expected = case("general_barrier_all_role_off")["expected"].clone();
    expected["groups"] = json!([]);
    assert_eq!(json!(changed("general_barrier_all_role_off", &[]).unwrap()), expected);
}

#[test]
fn a_wrong_variable_is_named_with_its_value() {
    let wrong: [(&str, &[&str]); 7] = [
        ("PADDLE_TRAINERS_NUM", &["0", "-1", "two", "99999999999999999999", "10001", ""]),
        ("PADDLE_TRAINER_ID", &["2", "1.0"]),
        ("PADDLE_PORT", &["0", "65536", "http"]),
        ("POD_IP", &["a b", "10.0.0.1:80", "\u{fffd}"]),
        ("TRAINING_ROLE", &["COORDINATOR", "HETER", "WORKER"]),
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
        ("PADDLE_STAGE_TRAINERS_NUM", "[2, 2, 2]"),
        ("HETER_DEVICE_TYPE", "tpu"),
        ("PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST", ""),
        ("PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST", ""),
    ] {
        assert_named("legacy_launch_heter_stage_2", variable, value);
    }
    for (variable, value) in [
        ("PADDLE_PSERVER_ID", "2"),
        ("PADDLE_PSERVER_ID", ""),
        ("PADDLE_IS_BARRIER_ALL_ROLE", "no"),
        ("TRAINING_ROLE", "HETER_TRAINER"),
        ("PADDLE_HETER_ENDPOINTS", "a:1"),
    ] {
        assert_named("general_server_by_pserver_id", variable, value);
    }
}

#[test]
fn ipv6_addresses_match_however_they_are_spelled() {
    let changes = [(SERVERS, "name:36001, [0:0::1]:36001"), ("POD_IP", "::1")];
    let role = changed("server_index_by_host_and_port", &changes).unwrap();
    assert_eq!((role.index(), role.current_endpoint()), (1, Some("[::1]:36001")));
}

#[test]
fn the_gloo_variables_choose_the_store() {
    let store = |case, changes: &[_]| changed(case, changes).unwrap().store().cloned();
    let at = |endpoint: &str| Ok(Store::Http { endpoint: endpoint.into(), host: RoleKind::Server });
    assert_eq!(store("trainer_minimal", &[]), at("127.0.0.1:36001"));
    assert_eq!(store("launch_counts_trainer_0", &[]), at("127.0.0.1:51706"));

    let gloo = |kind, path| [("PADDLE_GLOO_RENDEZVOUS", kind), ("PADDLE_GLOO_FS_PATH", path)];
    let chosen = |kind, path| store("launch_counts_trainer_0", &gloo(kind, path));
    assert_eq!(chosen("2", "shared"), Ok(Store::Folder("shared".into())));
    for (kind, path, words) in [
        ("1", "shared", "HDFS"),
        ("2", "hdfs://shared", "HDFS"),
        ("2", "", "PADDLE_GLOO_FS_PATH is not set"),
        ("4", "", "PADDLE_GLOO_RENDEZVOUS"),
    ] {
        assert!(chosen(kind, path).unwrap_err().to_string().contains(words), "{words}");
    }
    let gloo_off = changed("legacy_launch_server_0", &gloo("1", "")).unwrap();
    assert_eq!(gloo_off.hosted_store(), gloo_off.current_endpoint());
}

#[test]
fn pslib_variables_need_no_choice_of_maker() {
    let mut server = environment("general_server_by_pserver_id", &[]);
    assert_eq!(Role::from_vars(&server).unwrap().index(), 1);
    server.remove("PADDLE_PSERVER_ID");
    server.extend(
        [("POD_IP", "127.0.0.1"), ("PADDLE_PORT", "36002")].map(|(k, v)| (k.into(), v.into())),
    );
    assert_eq!(Role::from_vars(&server).unwrap().trainer_count(), 3);
    let trainer = Role::from_vars(&environment("general_barrier_all_role_off", &[])).unwrap();
    assert!(trainer.has_mock_barrier() && trainer.trainer_count() == 1);
}

#[test]
fn an_operator_pod_is_placed_by_its_number_if_its_address_is_not_listed() {
    for change in [("POD_IP", "10.0.0.7"), ("PADDLE_PORT", "")] {
        let role = changed(OPERATOR, &[change]).unwrap();
        assert_eq!(json!(role), case(OPERATOR)["expected"]);
    }
    let heter = |kind| {
        let changes = [("PADDLE_HETER_ENDPOINTS", "h0:36000,h1:36000"), ("TRAINING_ROLE", kind)];
        changed(OPERATOR, &changes).unwrap()
    };
    let worker = heter("HETER");
    assert_eq!((worker.index(), worker.current_endpoint()), (3, Some("h1:36000")));
    assert_eq!(worker.heter_device(), Some("cpu"));
    assert_eq!(heter("TRAINER").heter_stages(), [["h0:36000", "h1:36000"]]);
    assert!(heter("PSERVER").is_heter_job());
}

#[test]
fn a_kubeflow_pod_never_trains_alone_and_plays_one_role() {
    let pod = |count| {
        let vars = [("PADDLE_MASTER", "job-master-0:36543"), ("PADDLE_NNODES", "3"), count];
        environment("no_variables", &vars)
    };
    let worker = pod(("PADDLE_TRAINER_NUM", "1"));
    assert_eq!(Role::from_vars(&worker).unwrap_err(), RoleError::NeedsPeers);
    let exchange = PeerExchange::from_vars(&worker).unwrap();
    assert_eq!((exchange.nodes, exchange.servers, exchange.trainers), (3, 0, 1));
    let on_ipv6 = PeerExchange::from_vars(
        &pod(("PADDLE_TRAINER_NUM", "1"))
            .into_iter()
            .chain([("PADDLE_MASTER".into(), "fd00::5:36543".into())])
            .collect(),
    );
    assert_eq!(on_ipv6.unwrap().master, "[fd00::5]:36543");
    for count in [("PADDLE_SERVER_NUM", "2"), ("PADDLE_SERVER_NUM", "")] {
        assert!(PeerExchange::from_vars(&pod(count)).unwrap_err().to_string().contains("launch"));
    }
}

#[test]
fn a_user_defined_role_is_checked() {
    let role = |mut role: UserDefinedRole, servers: &[&str]| {
        role.server_endpoints = servers.iter().map(|&server| server.into()).collect();
        role.worker_endpoints = vec!["w:1".into(), "w:2".into()];
        Role::user_defined(&role).map_err(|error| error.to_string())
    };
    let worker = role(UserDefinedRole::worker(1), &["a:1"]).unwrap();
    assert_eq!((worker.trainer_count(), worker.current_endpoint()), (2, Some("w:2")));
    assert!(role(UserDefinedRole::server(1), &["a:1"]).unwrap_err().contains("current_id"));
    assert!(role(UserDefinedRole::worker(2), &["a:1"]).unwrap_err().contains("current_id"));
    for servers in [&[][..], &["a:1", "a:1"], &["a"]] {
        assert!(
            role(UserDefinedRole::worker(0), servers).unwrap_err().contains("server_endpoints")
        );
    }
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
