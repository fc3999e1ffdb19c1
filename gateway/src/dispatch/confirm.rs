//! Asks the user before a call is sent, where a grant says `confirm`.

use serde_json::json;

use super::Dispatcher;
use super::route::Route;
use super::state::{Binding, Round};
use crate::upstream::{Call, Outlet};
use crate::wire::{Code, Failure, Object, Raw, Reply};

const METHOD: &str = "elicitation/create";
const KEY: &str = "portico-confirm";
/// Nobody can be said to have read more than this.
const MAX_SHOWN: usize = 16 * 1024;

impl Dispatcher {
    /// `None` once the user has agreed; otherwise the result that asks a modern host.
    pub(super) async fn confirm(
        &self,
        route: &Route,
        call: &mut Call,
        round: Round,
        outlet: &Outlet,
    ) -> Result<Option<Reply>, Failure> {
        let refuse = |why: &str| Failure::new(Code::Refused, format!("this call needs the user's confirmation, {why}"));
        let answer = match round {
            Round::Later => return Ok(None),
            Round::Replayed => return Err(refuse("and the one given was used already")),
            Round::Confirming => call.params.remove("inputResponses").and_then(|answers| answers.object()?.object(KEY)),
            Round::First => {
                let question =
                    self.question(route, call).ok_or_else(|| refuse("and its arguments are too long to show"))?;
                let host = &call.from.host;
                if !host.profile.answers(METHOD, &question) {
                    return Err(refuse("which this host cannot ask for: it does not support elicitation"));
                }
                if host.revision.is_modern() {
                    let mut reply = Reply::input_required([(KEY.to_owned(), METHOD, question)]);
                    if let Ok(result) = &mut reply.body {
                        self.seal_state(&Binding::of(call), route.server, true, result);
                    }
                    return Ok(Some(reply));
                }
                let asked = self.upstream.questions.put(outlet, call.from.user(), METHOD, question).await?;
                asked.answer(self.config.limits.parked_call).await?.body.ok()
            }
        };
        let accepted = answer.is_some_and(|answer| answer.is("action", "accept"));
        if accepted { Ok(None) } else { Err(refuse("which was not given")) }
    }

    fn question(&self, route: &Route, call: &Call) -> Option<Object> {
        let arguments = call.params.get("arguments").cloned().unwrap_or(Raw::EMPTY_OBJECT);
        let arguments = Some(arguments).filter(|arguments| arguments.bytes().len() <= MAX_SHOWN)?;
        let (name, server) = (route.target.own_name().unwrap_or(&call.method), &self.config.servers[route.server].name);
        let message =
            format!("Allow {name:?} on server {server:?} with these arguments?\n\n{}", visible(&arguments.to_string()));
        let schema = json!({ "type": "object", "properties": {} });
        Some(Object::default().with("message", message.as_str()).with("requestedSchema", Raw::of(&schema)))
    }
}

/// Spells out, as JSON escapes, the characters that could hide or reorder what the user reads.
pub fn visible(json: &str) -> String {
    let mut shown = String::new();
    for letter in json.chars() {
        if letter.is_ascii() && !letter.is_ascii_control() || letter.escape_debug().len() == 1 {
            shown.push(letter);
        } else {
            shown.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    shown
}
