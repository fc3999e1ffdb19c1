//! The two tools of tool search. A call through one becomes a direct call before anything is checked.

use std::borrow::Cow;

use super::{Context, Dispatcher};
use crate::catalog::search::{CALL_TOOL, MOST_RESULTS, SEARCH_TOOL, USUAL_RESULTS};
use crate::upstream::Call;
use crate::wire::{Code, Failure, Object, Raw, Reply};

/// What a call turns out to be.
pub enum Asked {
    Direct,
    /// It came through the call tool, and now names the tool that it meant.
    Unwrapped,
    Search,
    /// The call tool was given something that names no call.
    Mistaken(Box<Failure>),
}

impl Context {
    /// Takes the wrapper off a call through the call tool.
    pub(super) fn unwrap_call(&self, method: &str, params: &mut Object) -> Asked {
        if self.access.tool_search().is_none() || self.single.is_some() || method != "tools/call" {
            return Asked::Direct;
        }
        match params.str("name").as_deref() {
            Some(SEARCH_TOOL) => Asked::Search,
            Some(CALL_TOOL) => {
                unwrap(params).map_or_else(|failure| Asked::Mistaken(failure.into()), |()| Asked::Unwrapped)
            }
            _ => Asked::Direct,
        }
    }

    pub(super) fn for_call(&self, asked: &Asked) -> Cow<'_, Self> {
        match asked {
            Asked::Unwrapped => {
                let mut context = self.clone();
                context.unwrapped = true;
                Cow::Owned(context)
            }
            _ => Cow::Borrowed(self),
        }
    }
}

fn unwrap(params: &mut Object) -> Result<(), Failure> {
    let wrapper = params.object("arguments").unwrap_or_default();
    wrapper.check_keys(&["name", "arguments"]).map_err(|failure| mistake(&failure.message))?;
    if let Some((key, _)) = wrapper.iter().find(|(key, _)| !matches!(*key, "name" | "arguments")) {
        return Err(mistake(&format!("{key:.80?} belongs inside `arguments`")));
    }
    let name = wrapper.get("name").filter(|name| name.is_string()).ok_or_else(|| mistake("`name` must be a string"))?;
    let arguments = wrapper.get("arguments").filter(|all| !all.is_null()).cloned().unwrap_or(Raw::EMPTY_OBJECT);
    if !arguments.is_object() {
        return Err(mistake("`arguments` must be an object, not text or a list"));
    }
    params.set("name", name.clone());
    params.set("arguments", arguments);
    Ok(())
}

impl Dispatcher {
    /// Like a list, a search counts against no rate limit.
    pub(super) async fn search(&self, context: &Context, call: &Call) -> Result<Reply, Failure> {
        let arguments = call.params.object("arguments").unwrap_or_default();
        let query = arguments.str("query").ok_or_else(|| mistake("`query` must be a string"))?;
        let most = arguments.get("limit").and_then(Raw::to::<f64>).map_or(USUAL_RESULTS, |limit| limit as usize);
        self.load_accounts(context).await;
        let tools = self.view(context, &call.from).search(&query, most.clamp(1, MOST_RESULTS)).await;
        let mut found = Object::default().with("tools", Raw::array_of(&tools));
        if tools.is_empty() {
            found.set("hint", "Nothing matched. Try other words, or the name of a server.");
        }
        Ok(Reply::tool_text(&Raw::from(found).to_string(), false))
    }
}

/// A tool result, so that the model reads it and can try again.
fn mistake(cause: &str) -> Failure {
    Failure::new(Code::Refused, format!("Invalid arguments: {cause}"))
}
