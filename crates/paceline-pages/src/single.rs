//! Tells an answer that is one record from one that is a list, where it may be either.

use paceline_core::json::RawJson;
use paceline_core::words::Words;
use serde_json::value::RawValue;

use crate::overlap::Key;
use crate::records::{Place, USUAL_LISTS, find_own_id, find_records};
use crate::view::View;
use crate::{Answer, End, Fetch, Page, PageError, Plan, Position, Reader};

impl<F: Fetch> Reader<F> {
    /// The answer as a page of one record, unless it is a list. `sibling` is another list's plan.
    pub(crate) fn as_one_record(
        &self,
        answer: &Answer,
        sibling: Option<&Plan>,
    ) -> Result<Option<Page>, PageError<F::Error>> {
        let record = match self.paging.records.as_deref() {
            Some(".") => Some(&*answer.body),
            Some(path) => answer.body.at(path),
            None if sibling.is_some() => None,
            None => self.lone_record(&View::of(answer)),
        };
        let Some(record) = record.filter(|it| it.is_object() && !it.is_blank()) else {
            return Ok(None);
        };
        let plan = Plan { id: self.paging.id.clone(), is_one_record: true, ..Plan::default() };
        let from = Position::start_of(plan.clone());
        Ok(Some(Page {
            records: vec![record.to_owned()],
            total: None,
            next: Position { passed: 1, pages: 1, end: Some(End::Unpaged), ..from.clone() },
            from,
            keys: vec![Key::of(record, &plan)],
            is_anchored: true,
        }))
    }

    fn lone_record<'a>(&self, view: &View<'a>) -> Option<&'a RawValue> {
        let (body, resource) = (view.body, self.requests.resource());
        let members = body.members()?;
        let has_id = |record: &RawValue| find_own_id(record, &resource).is_some();
        let mut wrapped = members.iter().map(|(_, value)| *value).filter(|it| has_id(it));
        let record = match (wrapped.next(), wrapped.next()) {
            // An envelope such as {"data": {…}} holds little else.
            (Some(inner), None) if !has_id(body) && members.len() <= 3 => inner,
            _ => body,
        };
        let is_paged =
            view.flag(None).is_some() || view.says_no_next() || view.next_links().next().is_some();
        let names_itself = record.members()?.iter().any(|(_, value)| {
            value.text().is_some_and(|text| text == self.requests.last_segment())
        });
        let is_list = |path: &String| {
            let name = Words::of(path.rsplit('.').next().unwrap_or_default());
            let holds_objects = body.at(&format!("{path}[0]")).is_none_or(RawJson::is_object);
            let is_expected = name == resource || USUAL_LISTS.contains(name.as_str());
            !(names_itself && has_id(record)) && (is_expected || (holds_objects && !has_id(record)))
        };
        let is_one = match find_records(view, &resource) {
            _ if is_paged && !(names_itself && has_id(record)) => false,
            Place::At(path) => !is_list(&path),
            Place::Ambiguous(paths) => !paths.iter().any(is_list),
            // Some APIs leave an empty list out, and give only its count.
            Place::Nowhere => has_id(record) || view.total(0, &resource) != Some(0),
        };
        is_one.then_some(record)
    }
}
