//! Seeded properties of the byte-level parsers.

use fairlead_core::{Event, Update};
use fairlead_source::Resource;
use fairlead_source::fuzzing::{self, Format, Outcome};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::encode;
use crate::samples::{full_objects, service};

type Parser = fn(Resource, Format, &[u8], usize) -> Result<Vec<Outcome>, String>;

/// Names are full of what delimits JSON.
fn services() -> impl Strategy<Value = Vec<(String, u16)>> {
    vec((r#"[a\\"{}\[\],é\n]{1,200}"#, 1..=u16::MAX), 0..6)
}

fn streams(services: &[(String, u16)]) -> [(Parser, Format, Vec<u8>); 4] {
    let protobuf: Vec<_> = services.iter().map(|(name, port)| encode::service(name, *port, 7)).collect();
    let json: Vec<_> = services.iter().map(|(name, port)| service(name, *port)).collect();
    let frames = protobuf.iter().flat_map(|object| [encode::frame("ADDED", object), encode::bookmark(7, false)]);
    let lines = json.iter().map(|object| format!("{}\n", json!({ "type": "ADDED", "object": object })));
    let list = json!({ "items": json, "kind": "ServiceList", "metadata": { "resourceVersion": "7" } });
    [
        (fuzzing::list, Format::Protobuf, encode::list("Service", 7, "", &protobuf)),
        (fuzzing::list, Format::Json, format!("{list:#}").into()),
        (fuzzing::watch, Format::Protobuf, frames.flatten().collect()),
        (fuzzing::watch, Format::Json, lines.collect::<String>().into()),
    ]
}

fn summary(outcomes: Vec<Outcome>) -> Vec<(String, u16)> {
    let summarise = |outcome| match outcome {
        Ok(Event::Service(Update::Put(service))) => (service.key.name.to_string(), service.ports[0].port),
        other => panic!("{other:?}"),
    };
    outcomes.into_iter().map(summarise).collect()
}

fn damaged(mut bytes: Vec<u8>, damage: &[(Index, u8)]) -> Vec<u8> {
    bytes.push(b'\n');
    for (place, byte) in damage {
        *place.get_mut(&mut bytes) = *byte;
    }
    bytes.pop();
    bytes
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_stream_gives_its_objects_however_it_is_cut(services in services(), chunk in 1..300usize) {
        for (parse, format, bytes) in streams(&services) {
            prop_assert_eq!(&summary(parse(Resource::Services, format, &bytes, chunk).unwrap()), &services);
        }
    }

    #[test]
    fn a_truncated_list_never_passes_for_a_shorter_one(services in services(), end: Index) {
        for (parse, format, bytes) in &streams(&services)[..2] {
            if let Ok(outcomes) = parse(Resource::Services, *format, &bytes[..end.index(bytes.len())], 64) {
                prop_assert_eq!(&summary(outcomes), &services);
            }
        }
    }

    #[test]
    fn a_damaged_stream_gives_one_result_however_it_is_cut(
        services in services(),
        damage in vec(any::<(Index, u8)>(), 1..4),
        resource in proptest::sample::select(&Resource::ALL[..]),
    ) {
        for (parse, format, bytes) in streams(&services) {
            let bytes = damaged(bytes, &damage);
            prop_assert_eq!(parse(resource, format, &bytes, 1), parse(resource, format, &bytes, usize::MAX));
        }
    }

    #[test]
    fn yaml_and_json_manifests_agree(services in services()) {
        let list = json!({ "kind": "List", "items": services.iter().map(|(name, port)| service(name, *port)).collect::<Vec<_>>() });
        for text in [list.to_string(), serde_saphyr::to_string(&list).unwrap()] {
            prop_assert_eq!(&summary(fuzzing::manifest(text.as_bytes()).unwrap()), &services);
        }
    }

    #[test]
    fn a_damaged_manifest_parses_or_is_refused_with_a_line(damage in vec(any::<(Index, u8)>(), 1..4)) {
        let list = json!({ "kind": "List", "items": full_objects() });
        for text in [format!("{list:#}"), serde_saphyr::to_string(&list).unwrap()] {
            if let Err(error) = fuzzing::manifest(&damaged(text.into(), &damage)) {
                prop_assert!(error.contains("line "), "{}", error);
            }
        }
    }
}
