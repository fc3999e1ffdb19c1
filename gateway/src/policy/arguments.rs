//! Checks a call's arguments against a rule's condition. Anything in doubt is a refusal.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use cel::{Deadline, ExecutionError, Value};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use crate::config::Condition;
use crate::identity::Caller;
use crate::runtime;
use crate::wire::{Code, Failure, fold_case};

/// Opened values take far more memory than their text.
const MOST_VALUES: usize = 100_000;
/// Bounds a loop whose steps are few but costly, such as searches of a long text.
const MOST_TIME: Duration = Duration::from_millis(500);

pub fn check(condition: &Condition, caller: &Caller, tool: &str, arguments: Option<&[u8]>) -> Result<(), Failure> {
    let refusal = |why: &str| Failure::new(Code::Refused, format!("A rule on this tool refused the call: {why}."));
    match runtime::in_bulk(arguments.map_or(0, <[u8]>::len), || evaluate(condition, caller, tool, arguments)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(refusal("these arguments are not allowed")),
        Err(why) => Err(refusal(&why)),
    }
}

fn evaluate(condition: &Condition, caller: &Caller, tool: &str, arguments: Option<&[u8]>) -> Result<bool, String> {
    let left = Cell::new(MOST_VALUES);
    let mut json = serde_json::Deserializer::from_slice(arguments.filter(|text| *text != b"null").unwrap_or(b"{}"));
    let arguments = Opener { guard: Some(condition), left: &left }.deserialize(&mut json);
    let arguments = arguments.and_then(|value| json.end().map(|()| value)).map_err(|error| error.to_string())?;
    if !matches!(arguments, Value::Map(_)) {
        return Err("the arguments are not an object".into());
    }

    let deadline = Deadline::after(MOST_TIME);
    let mut context = Condition::context();
    context.set_interrupt(&deadline);
    context.add_variable_from_value("args", arguments);
    context.add_variable_from_value("tool", tool);
    context.add_variable_from_value("user", caller.identity.subject.as_str());
    context.add_variable_from_value("tenant", caller.tenant.as_str());
    if condition.reads_claims() {
        let claims = Opener { guard: None, left: &left }.deserialize(&caller.identity.claims);
        context.add_variable_from_value("claims", claims.map_err(|error| error.to_string())?);
    }
    // The library's own wording quotes values, which would put arguments in the audit log.
    match condition.program().execute(&context) {
        Ok(Value::Bool(holds)) => Ok(holds),
        Ok(_) => Err("its condition is neither true nor false".into()),
        Err(ExecutionError::NoSuchKey(_)) => Err("an argument or claim that it reads is missing".into()),
        Err(ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. }) => {
            Err("the arguments are too costly to check".into())
        }
        Err(_) => Err("it cannot be applied to arguments of these types".into()),
    }
}

/// Turns JSON into CEL values.
#[derive(Clone, Copy)]
struct Opener<'a> {
    /// Refuses, at any depth, keys that a server could read otherwise than this condition does.
    guard: Option<&'a Condition>,
    left: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Opener<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let too_many = || de::Error::custom(format!("the arguments hold more than {MOST_VALUES} values"));
        self.left.set(self.left.get().checked_sub(1).ok_or_else(too_many)?);
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Opener<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Int(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or(Value::UInt(value), Value::Int))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let values: Result<Vec<Value>, _> = std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect();
        Ok(values?.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let (mut values, mut seen) = (HashMap::new(), HashSet::new());
        while let Some(key) = members.next_key::<String>()? {
            if let Some(condition) = self.guard {
                let shown = || key.chars().take(80).collect::<String>();
                if !seen.insert(fold_case(&key)) {
                    return Err(de::Error::custom(format!("the key {:?} is repeated", shown())));
                }
                if let Some(name) = condition.look_alike(&key) {
                    return Err(de::Error::custom(format!("the key {:?} could be taken for {name:?}", shown())));
                }
            }
            values.insert(key, members.next_value_seed(self)?);
        }
        Ok(values.into())
    }
}
