//! What a grant, a denial or an endpoint selects on one server.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, de};

use super::values::WordOr;
use super::{Condition, Mistake};

/// A list of names or URIs, in which `*` stands for any text. An entry that starts with `!` makes an exception.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Patterns(pub Vec<String>);

/// Parts of a server, by its own names. A kind that is left out is not selected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, remote = "Self")]
#[schemars(!remote, rename = "Selection")]
pub struct Selection {
    /// Tools, by name.
    pub tools: Patterns,
    /// Prompts, by name.
    pub prompts: Patterns,
    /// Resources, by URI.
    pub resources: Patterns,
}

/// Parts of a server to allow, by its own names. A kind that is left out is not allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Rule {
    /// Tools, by name.
    pub tools: Patterns,
    /// Prompts, by name.
    pub prompts: Patterns,
    /// Resources, by URI.
    pub resources: Patterns,
    /// Allows only those of `tools` that the server marks with `readOnlyHint`.
    pub read_only: bool,
    /// A CEL condition that each call of these tools must meet, over `args`, `claims`, `tool`, `user` and `tenant`.
    pub when: Option<Condition>,
    /// Shows the user the arguments of each call of these tools, and sends it only if they agree.
    pub confirm: bool,
}

/// A grant on one server: `all`, one rule, or a list of rules of which any may allow a use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rules(pub Vec<Rule>);

impl Patterns {
    pub fn all() -> Self {
        Self(vec!["*".into()])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn included(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|pattern| !pattern.starts_with('!'))
    }

    /// The exceptions, without their `!`.
    pub fn excepted(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|pattern| pattern.strip_prefix('!'))
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = &'static str;

    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        if patterns.iter().any(|pattern| matches!(pattern.as_str(), "" | "!")) {
            return Err("a pattern is empty");
        }
        if !patterns.is_empty() && patterns.iter().all(|pattern| pattern.starts_with('!')) {
            return Err("exceptions alone match nothing; add \"*\" to mean everything else");
        }
        Ok(Self(patterns))
    }
}

impl Selection {
    pub fn all() -> Self {
        Self { tools: Patterns::all(), prompts: Patterns::all(), resources: Patterns::all() }
    }

    pub(super) fn schema_by_server(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": WordOr::<Self>::schema(generator, "all") })
    }
}

impl<'de> Deserialize<'de> for Selection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Fields(#[serde(deserialize_with = "Selection::deserialize")] Selection);

        Ok(match WordOr::read(deserializer, &["all"])? {
            WordOr::Word(_) => Self::all(),
            WordOr::Section(Fields(selection)) => selection,
        })
    }
}

impl Rule {
    pub fn all() -> Self {
        Self { tools: Patterns::all(), prompts: Patterns::all(), resources: Patterns::all(), ..Self::default() }
    }

    pub fn selection(&self) -> Selection {
        Selection { tools: self.tools.clone(), prompts: self.prompts.clone(), resources: self.resources.clone() }
    }

    fn validate(&self) -> Result<(), Mistake> {
        if self.tools.is_empty() && (self.read_only || self.confirm || self.when.is_some()) {
            return Err(Mistake::new("`read_only`, `when` and `confirm` apply to tools; add `tools: [\"*\"]`"));
        }
        Ok(())
    }
}

impl Rules {
    pub(super) fn validate(&self) -> Result<(), Mistake> {
        match &self.0[..] {
            [only] => only.validate(),
            rules => {
                rules.iter().enumerate().try_for_each(|(at, rule)| rule.validate().map_err(|mistake| mistake.under(at)))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<Rule>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("`all`, a rule such as { tools: [search] }, or a list of rules")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<Rule>, E> {
                match text {
                    "all" => Ok(vec![Rule::all()]),
                    _ => Err(E::invalid_value(de::Unexpected::Other("text"), &self)),
                }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<Rule>, A::Error> {
                Ok(vec![Rule::deserialize(MapAccessDeserializer::new(map))?])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<Rule>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

impl JsonSchema for Rules {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Rules".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (one, several) = (generator.subschema_for::<Rule>(), generator.subschema_for::<Vec<Rule>>());
        json_schema!({ "anyOf": [{ "const": "all" }, one, several] })
    }
}
