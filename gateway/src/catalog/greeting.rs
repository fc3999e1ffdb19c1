//! What an endpoint says of itself in `initialize` and `server/discover`.

use super::shelf::Need;
use super::{Offer, View};
use crate::upstream::Greeting;
use crate::wire::revision::{APPS_EXTENSION, IMPLEMENTATION, TASKS_EXTENSION};
use crate::wire::{Object, Raw};

impl View<'_> {
    /// Drawn only from the servers that the caller may use, and starts none of them.
    pub async fn greeting(self) -> Greeting {
        let offers = self.gather(self.peeks(Need::Glance, |_| true).collect()).await;
        let revision = self.from.host.revision;
        let own = offers.first().and_then(greeting_of).filter(|_| self.single.is_some());
        let mut capabilities = match own {
            Some(own) => own.capabilities.clone(),
            // Servers come and go while a host stays connected, so it is told of all that any could offer.
            None => ["prompts", "logging", "completions"]
                .into_iter()
                .fold(Object::default(), |all, name| all.with(name, Raw::EMPTY_OBJECT))
                .with("resources", Raw::literal(r#"{"subscribe":true}"#)),
        };
        for name in ["tools", "prompts", "resources"] {
            if name == "tools" || capabilities.get(name).is_some() {
                capabilities.edit(name, |flags| flags.set("listChanged", Raw::TRUE));
            }
        }

        // Tasks are offered only where the host and a server speak the same form.
        let greetings = || offers.iter().filter_map(greeting_of);
        let same_era = || greetings().filter(|server| server.revision.is_modern() == revision.is_modern());
        let extension = |server: &Greeting, name| server.capability("extensions")?.get(name).cloned();
        capabilities.remove("tasks");
        if let Some(tasks) =
            same_era().find_map(|server| server.capabilities.get("tasks")).filter(|_| !revision.is_modern())
        {
            capabilities.set("tasks", tasks.clone());
        }
        capabilities.edit("extensions", |extensions| {
            extensions.remove(TASKS_EXTENSION);
            let tasks =
                same_era().find_map(|server| extension(server, TASKS_EXTENSION)).filter(|_| revision.is_modern());
            tasks.into_iter().for_each(|tasks| extensions.set(TASKS_EXTENSION, tasks));
            greetings()
                .find_map(|server| extension(server, APPS_EXTENSION))
                .into_iter()
                .for_each(|apps| extensions.set(APPS_EXTENSION, apps));
        });

        let is_named =
            |info: &Raw| info.object().is_some_and(|info| info.str("name").is_some() && info.str("version").is_some());
        let info = Some(own.and_then(|own| own.info.clone()).filter(is_named).unwrap_or(IMPLEMENTATION));
        let instructions = own.map_or_else(|| self.merged_instructions(&offers), |own| own.instructions.clone());
        Greeting { revision, capabilities, instructions, info }
    }

    fn merged_instructions(self, offers: &[Offer]) -> Option<Raw> {
        let section = |offer: &Offer| {
            let text = greeting_of(offer)?.instructions.as_ref()?.as_str()?;
            let server = &self.catalog.config.servers[offer.server];
            Some(match server.prefix.as_str() {
                "" => format!("# Server {}\n\n{text}", server.name),
                prefix => format!("# Server {} (its tools and prompts begin with {prefix}__)\n\n{text}", server.name),
            })
        };
        let sections: Vec<String> = offers.iter().filter_map(section).collect();
        (!sections.is_empty()).then(|| Raw::of(&sections.join("\n\n")))
    }
}

fn greeting_of<'a>(offer: &'a Offer) -> Option<&'a Greeting> {
    offer.listing.as_ref().map(|listing| &listing.lists.greeting)
}
