//! The four kinds of thing that a server lists.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Tool,
    Prompt,
    Resource,
    Template,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Tool, Self::Prompt, Self::Resource, Self::Template];
    /// Those with a notification of their own for a change; templates share that of resources.
    pub const ANNOUNCED: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    pub fn listed_by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.list_method() == method)
    }

    /// The kind that a method uses. Such calls are the ones that quotas count, and that may need input.
    pub fn used_by(method: &str) -> Option<Self> {
        Self::ANNOUNCED.into_iter().find(|kind| kind.use_method() == method)
    }

    pub fn use_method(self) -> &'static str {
        match self {
            Self::Tool => "tools/call",
            Self::Prompt => "prompts/get",
            Self::Resource | Self::Template => "resources/read",
        }
    }

    pub fn list_method(self) -> &'static str {
        match self {
            Self::Tool => "tools/list",
            Self::Prompt => "prompts/list",
            Self::Resource => "resources/list",
            Self::Template => "resources/templates/list",
        }
    }

    /// The member of a list result that holds the entries.
    pub fn list_key(self) -> &'static str {
        match self {
            Self::Template => "resourceTemplates",
            other => other.capability(),
        }
    }

    /// The member of an entry that identifies it.
    pub fn id_key(self) -> &'static str {
        match self {
            Self::Tool | Self::Prompt => "name",
            Self::Resource => "uri",
            Self::Template => "uriTemplate",
        }
    }

    /// The server capability that covers this kind.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tool => "tools",
            Self::Prompt => "prompts",
            Self::Resource | Self::Template => "resources",
        }
    }

    pub fn changed_method(self) -> &'static str {
        match self {
            Self::Tool => "notifications/tools/list_changed",
            Self::Prompt => "notifications/prompts/list_changed",
            Self::Resource | Self::Template => "notifications/resources/list_changed",
        }
    }

    /// The flag of `subscriptions/listen` that asks for [`Self::changed_method`].
    pub fn listen_flag(self) -> &'static str {
        match self {
            Self::Tool => "toolsListChanged",
            Self::Prompt => "promptsListChanged",
            Self::Resource | Self::Template => "resourcesListChanged",
        }
    }
}
