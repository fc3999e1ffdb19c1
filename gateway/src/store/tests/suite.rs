//! What every store does, whatever is behind it.

use std::time::Duration;

use futures_util::future::join_all;

use super::{HOUR, admitted, hourly, quota, until};
use crate::identity::Digest;
use crate::store::backend::PAGE;
use crate::store::{Rate, Store};

/// `a` and `b` stand for two replicas, or are the one store of a single node.
pub async fn run(a: &Store, b: &Store) {
    values_are_read_back(a, b).await;
    conditions_hold(a, b).await;
    one_of_many_wins(a, b).await;
    lists_are_whole_and_in_order(a, b).await;
    entries_expire(a, b).await;
    quotas_are_exact(a, b).await;
    a_refused_call_counts_nowhere(a, b).await;
    a_refund_frees_a_call(a).await;
}

async fn values_are_read_back(a: &Store, b: &Store) {
    assert_eq!(b.get("plain", "k").await.unwrap(), None);
    assert_eq!(b.list("plain", "").await.unwrap(), []);
    for (key, value) in [("k", vec![0, 255, 10]), ("", vec![]), ("é {x} *\n", vec![7; 2 << 20])] {
        a.put("plain", key, &value, None).await.unwrap();
        assert!(b.get("plain", key).await.unwrap() == Some(value));
        assert_eq!(b.get("other", key).await.unwrap(), None);
        b.delete("plain", key).await.unwrap();
        assert_eq!(a.get("plain", key).await.unwrap(), None);
    }
    a.put_json("plain", "json", &"hunter2", None).await.unwrap();
    assert_eq!(b.get_json("plain", "json").await.unwrap(), Some("hunter2".to_owned()));
    assert!(!b.get_json::<u8>("plain", "json").await.unwrap_err().to_string().contains("hunter2"));
    let stored = a.0.records.backend.get("plain", "json").await.unwrap().unwrap();
    assert!(!stored.escape_ascii().to_string().contains("hunter2"));
    assert!(a.0.records.open("plain", "moved", &stored).is_err());
}

async fn conditions_hold(a: &Store, b: &Store) {
    assert!(!a.swap("swap", "k", Some(b"1"), Some(b"2"), None).await.unwrap());
    assert!(a.put_new("swap", "k", b"1", None).await.unwrap());
    assert!(!b.put_new("swap", "k", b"2", None).await.unwrap());
    assert!(!b.swap("swap", "k", Some(b"2"), None, None).await.unwrap());
    assert!(b.swap("swap", "k", Some(b"1"), Some(b"3"), Some(HOUR)).await.unwrap());
    assert!(a.swap("swap", "k", Some(b"3"), None, None).await.unwrap());
    assert_eq!(a.list("swap", "").await.unwrap(), []);
}

async fn one_of_many_wins(a: &Store, b: &Store) {
    let stores = || [a, b].into_iter().cycle().take(20);
    let winners = |won: Vec<bool>| won.into_iter().filter(|won| *won).count();
    assert_eq!(winners(join_all(stores().map(async |s| s.put_new("race", "k", b"v", None).await.unwrap())).await), 1);
    assert_eq!(winners(join_all(stores().map(async |s| s.take("race", "k").await.unwrap().is_some())).await), 1);
    let key = Digest::random();
    assert_eq!(winners(join_all(stores().map(|store| store.once(key, HOUR))).await), 1);
}

async fn lists_are_whole_and_in_order(a: &Store, b: &Store) {
    let keys: Vec<_> = (0..PAGE + 10).map(|number| format!("u/{number:04}")).chain(["u/é".into()]).collect();
    let all = keys.iter().map(String::as_str).chain(["t", "u", "u0", "v/1"]);
    join_all(all.map(async |key| a.put("list", key, key.as_bytes(), None).await.unwrap())).await;
    let expected: Vec<_> = keys.iter().map(|key| (key.clone(), key.clone().into_bytes())).collect();
    assert_eq!(b.list("list", "u/").await.unwrap(), expected);
    assert_eq!(b.list("list", "u*").await.unwrap(), []);
    assert_eq!(b.list("list", "").await.unwrap().len(), keys.len() + 4);
}

async fn entries_expire(a: &Store, b: &Store) {
    let brief = Some(Duration::from_millis(100));
    for (key, ttl) in [("kept", brief), ("kept", None), ("renewed", brief), ("renewed", Some(HOUR)), ("gone", brief)] {
        a.put("ttl", key, b"v", ttl).await.unwrap();
    }
    until("the entry to expire", async || b.get("ttl", "gone").await.unwrap().is_none()).await;
    assert!(!b.swap("ttl", "gone", Some(b"v"), Some(b"w"), None).await.unwrap());
    assert_eq!(b.list("ttl", "").await.unwrap().len(), 2);
    a.0.records.backend.sweep().await.unwrap();
    assert_eq!(b.list("ttl", "").await.unwrap().len(), 2);
    assert!(b.put_new("ttl", "gone", b"v", None).await.unwrap());
}

async fn quotas_are_exact(a: &Store, b: &Store) {
    for (key, rate) in [(1, hourly(10)), (2, Rate::Daily(10)), (3, Rate::Monthly(10))] {
        let counts = join_all([a, b, a, b].map(|store| admitted(store, key, rate, 10))).await;
        assert_eq!(counts.iter().sum::<usize>(), 10, "{rate:?}");
        let spent = b.quotas().take(&[&quota(b, key, rate)]).await.unwrap_err();
        assert!(!spent.wait.is_zero() && spent.wait <= 31 * 24 * HOUR, "{spent:?}");
    }
    let quick = Rate::Even { count: 20, period: Duration::from_secs(1), burst: 1 };
    for _ in 0..3 {
        until("the limit to refill", async || admitted(a, 4, quick, 1).await == 1).await;
    }
}

async fn a_refused_call_counts_nowhere(a: &Store, b: &Store) {
    let (wide, narrow) = (quota(a, 5, Rate::Daily(10)), quota(a, 6, hourly(1)));
    assert_eq!(a.quotas().take(&[&wide, &narrow, &wide]).await, Ok(()));
    assert_eq!(a.quotas().take(&[&wide, &narrow]).await.unwrap_err().index, 1);
    assert_eq!(b.quotas().remaining(&quota(b, 5, Rate::Daily(10))).await, 9);
    assert_eq!(b.quotas().remaining(&quota(b, 5, Rate::Daily(20))).await, 19, "a new limit keeps the count");
}

async fn a_refund_frees_a_call(store: &Store) {
    for (key, rate) in [(7, hourly(2)), (8, Rate::Daily(2))] {
        assert_eq!(admitted(store, key, rate, 3).await, 2);
        store.quotas().refund(&[&quota(store, key, rate)]);
        assert_eq!(admitted(store, key, rate, 3).await, 1);
    }
}
