//! One listing's tools by the terms in them, and their ranking for a query (BM25 over weighted fields).

use foldhash::{HashMap, HashSet};

use super::words::{query_terms, related, terms};
use crate::catalog::Entry;
use crate::catalog::names::Naming;
use crate::wire::{Object, Raw};

/// What one occurrence counts for in each field, and the length of field past which it counts for less.
const NAME: (f32, f32) = (3.0, 3.0);
const SERVER: (f32, f32) = (2.0, 3.0);
const SUMMARY: (f32, f32) = (1.5, 10.0);
const DETAIL: (f32, f32) = (0.6, 40.0);
const PARAMETERS: (f32, f32) = (0.4, 30.0);

/// BM25's k1: how slowly more occurrences stop adding to a score.
const SATURATION: f32 = 1.5;
/// What a synonym counts for beside the word itself.
const SYNONYM: f32 = 0.75;
/// A score is multiplied by the number of the query's terms that match, to this power.
const BREADTH: f32 = 0.25;
/// The share that a score gains when the query accounts for every word of the tool's name.
const WHOLE_NAME: f32 = 0.4;
const MOST_FIELD_BYTES: usize = 2048;
const MOST_QUERY_TERMS: usize = 64;

pub struct Index {
    /// For each term, the tools that hold it, by position, and how strongly, from 0 to 1.
    postings: HashMap<String, Vec<(usize, f32)>>,
    /// The terms of each tool's name.
    names: Vec<HashSet<String>>,
}

/// An index, and which of its tools the caller may use.
pub type Visible<'a> = (&'a Index, Vec<bool>);

/// The position of an index among those searched, and of a tool within it.
pub type Hit = (usize, usize);

impl Index {
    pub fn new(tools: &[Entry], naming: &Naming) -> Self {
        let mut postings = HashMap::<_, Vec<_>>::default();
        for (position, tool) in tools.iter().enumerate() {
            for (term, weight) in weighted_terms(tool, naming) {
                postings.entry(term).or_default().push((position, weight / (weight + SATURATION)));
            }
        }
        let names = tools.iter().map(|tool| terms(clipped(&tool.shown)).into_iter().collect()).collect();
        Self { postings, names }
    }

    /// How much of a tool's name is among the terms, from 0 to 1.
    fn share_of_name(&self, tool: usize, terms: &HashSet<&String>) -> f32 {
        let name = &self.names[tool];
        name.iter().filter(|term| terms.contains(term)).count() as f32 / name.len().max(1) as f32
    }
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MOST_FIELD_BYTES)]
}

fn weighted_terms(tool: &Entry, naming: &Naming) -> HashMap<String, f32> {
    let definition = tool.definition.object().unwrap_or_default();
    let replaced = naming.overrides.get(&tool.own).and_then(|change| change.description.as_deref());
    let description = replaced.map(Into::into).or(definition.str("description")).unwrap_or_default();
    let description = description.trim_start();
    let first_sentence = description.find(". ").into_iter().chain(description.find("\n\n")).min();
    let (summary, detail) = description.split_at(first_sentence.unwrap_or(description.len()));
    let title = definition.str("title").map(String::from);
    let title = title.or_else(|| Some(definition.object("annotations")?.str("title")?.into())).unwrap_or_default();
    let fields = [
        (NAME, tool.shown.as_str()),
        (SERVER, &naming.server),
        (SUMMARY, &title),
        (SUMMARY, summary),
        (DETAIL, detail),
        (DETAIL, &naming.description),
        (PARAMETERS, &parameters(&definition)),
    ];
    let mut weights = HashMap::default();
    for ((weight, usual_length), text) in fields {
        let terms = terms(clipped(text));
        let each = weight / (0.5 + 0.5 * terms.len() as f32 / usual_length).max(1.0);
        terms.into_iter().for_each(|term| *weights.entry(term).or_default() += each);
    }
    weights
}

/// The names, descriptions and choices of a tool's parameters.
fn parameters(definition: &Object) -> String {
    let properties = definition.object("inputSchema").and_then(|schema| schema.object("properties"));
    let mut text = String::new();
    for (name, schema) in properties.iter().flat_map(Object::iter) {
        let schema = schema.object().unwrap_or_default();
        let choices = schema.get("enum").map(Raw::to_string).unwrap_or_default();
        text.extend([name, " ", &schema.str("description").unwrap_or_default(), " ", &choices, " "]);
    }
    text
}

/// The `most` best matches, in order. Only visible tools are counted, so even the order tells nothing of the others.
pub fn rank(searched: &[Visible], query: &str, most: usize) -> Vec<Hit> {
    let total = searched.iter().flat_map(|(_, visible)| visible).filter(|visible| **visible).count() as f32;
    let rarity = |holders: usize| (1.0 + (total - holders as f32 + 0.5) / (holders as f32 + 0.5)).ln();
    let mut scores = HashMap::<Hit, (f32, f32)>::default();
    let (mut seen, mut meant) = (HashSet::default(), HashSet::default());
    let query = query_terms(clipped(query));
    for term in query.iter().filter(|term| seen.insert(*term)).take(MOST_QUERY_TERMS) {
        meant.extend(related(term).iter().chain([term]));
        let exact = holders(searched, std::slice::from_ref(term));
        let mut loose = holders(searched, related(term));
        for hit in exact.keys() {
            loose.entry(*hit).or_default();
        }
        // A rare word for a common thing says less than its own rarity suggests.
        let loose_rarity = rarity(loose.len());
        let exact_rarity = rarity(exact.len()).midpoint(loose_rarity);
        for (hit, strength) in &loose {
            let as_itself = exact.get(hit).map_or(0.0, |strength| strength * exact_rarity);
            let (score, matches) = scores.entry(*hit).or_default();
            *score += as_itself.max(SYNONYM * strength * loose_rarity);
            *matches += 1.0;
        }
    }
    let weigh = |((at, tool), (score, matches)): (Hit, (f32, f32))| {
        let named = searched[at].0.share_of_name(tool, &meant);
        ((at, tool), score * matches.powf(BREADTH) * (1.0 + WHOLE_NAME * named))
    };
    let mut ranked: Vec<_> = scores.into_iter().map(weigh).collect();
    let best_first = |a: &(Hit, f32), b: &(Hit, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if ranked.len() > most {
        ranked.select_nth_unstable_by(most, best_first);
        ranked.truncate(most);
    }
    ranked.sort_unstable_by(best_first);
    ranked.into_iter().map(|(hit, _)| hit).collect()
}

/// The visible tools that hold any of the terms, each with its strongest.
fn holders(searched: &[Visible], terms: &[String]) -> HashMap<Hit, f32> {
    let mut holders = HashMap::<Hit, f32>::default();
    for (at, (index, visible)) in searched.iter().enumerate() {
        let postings = terms.iter().filter_map(|term| index.postings.get(term)).flatten();
        for (tool, strength) in postings.filter(|(tool, _)| visible[*tool]) {
            let strongest = holders.entry((at, *tool)).or_default();
            *strongest = strongest.max(*strength);
        }
    }
    holders
}
