//! What lists of one kind learn from each other, so that each need not guess how it is paged.

use std::sync::{Arc, Mutex, PoisonError};

use crate::discover::First;
use crate::{Doubt, End, Fetch, Page, PageError, Plan, Position, Reader, Style};

/// Shared by readers whose URLs differ only in a parent's id or a filter's value. Each of their
/// answers may also be one record rather than a list.
#[derive(Clone, Default)]
pub struct Siblings(Arc<Shared>);

#[derive(Default)]
struct Shared {
    known: Mutex<Known>,
    /// Held while a reader guesses, so that the others can use what it finds.
    guessing: futures_util::lock::Mutex<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Known {
    /// Where records are, and the way of paging if one has worked.
    pub(crate) plan: Option<Plan>,
    /// The most records on a first page that proved to be the only one.
    whole_page: Option<usize>,
    /// The length of a first page that may not have been, although nothing led on from it.
    doubted: Option<(usize, Doubt)>,
}

impl Siblings {
    pub(crate) fn known(&self) -> Known {
        self.0.known.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn learn(&self, page: &Page, doubt: Option<&Doubt>) {
        let mut known = self.0.known.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(plan), count) = (page.next.plan.clone(), page.keys.len()) else { return };
        match doubt {
            _ if plan.style != Style::Single => {}
            Some(doubt) => known.doubted = Some((count, doubt.clone())),
            None => known.whole_page = known.whole_page.max(Some(count)),
        }
        if count > 0 && known.paged_plan().is_none() {
            known.plan = Some(plan);
        }
    }
}

impl Known {
    pub(crate) fn paged_plan(&self) -> Option<&Plan> {
        self.plan.as_ref().filter(|plan| plan.style != Style::Single)
    }
}

impl<F: Fetch> Reader<F> {
    /// The first page of one of several lists.
    pub(crate) async fn discover_among(
        &mut self,
        siblings: &Siblings,
    ) -> Result<Page, PageError<F::Error>> {
        let known = siblings.known();
        let size = known.paged_plan().map_or(self.paging.size, |plan| plan.size);
        let answer = self.fetch.fetch(self.requests.first(size)).await?;
        if let Some(page) = self.as_one_record(&answer, known.plan.as_ref())? {
            return Ok(page);
        }
        let records = known.plan.and_then(|plan| plan.records);
        let first = self.survey(answer, Plan { size, records, ..Plan::default() })?;
        if let Some(page) = self.like_siblings(&first, &siblings.known())? {
            return Ok(page);
        }
        let _turn = siblings.0.guessing.lock().await;
        if let Some(page) = self.like_siblings(&first, &siblings.known())? {
            return Ok(page);
        }
        let page = self.guess_paging(first).await?;
        siblings.learn(&page, self.doubt.as_ref());
        Ok(page)
    }

    /// The first page, if what other lists have shown says what follows it.
    fn like_siblings(
        &mut self,
        first: &First,
        known: &Known,
    ) -> Result<Option<Page>, PageError<F::Error>> {
        let opened = self.open(&first.answer, &Position::start_of(first.plan.clone()))?;
        let evidence = self.weigh(&opened);
        if let Some(plan) = known.paged_plan() {
            let (size, skipped, id) = (first.plan.size, first.plan.skipped, plan.id.clone());
            let mut page = self.read_first(first, Plan { size, skipped, id, ..plan.clone() })?;
            // A full page there was followed by more, so a shorter one by number is the last.
            let is_short = first.count < plan.full_page as usize && size == plan.size;
            if is_short && !plan.style.is_led() && !evidence.has_leads() {
                page.next.end.get_or_insert(End::Exhausted);
            }
            return Ok(Some(page));
        }
        let end = match &known.doubted {
            _ if evidence.has_leads() => return Ok(None),
            // No page size cuts a list off below the length of one that came whole.
            _ if known.whole_page.is_some_and(|most| first.count < most) => Some(End::Unpaged),
            _ if known.whole_page == Some(first.count) && evidence.has_no_cursor() => {
                Some(End::Unpaged)
            }
            Some((count, doubt)) if *count == first.count && evidence.has_only_hints() => {
                self.doubt = Some(doubt.clone());
                None
            }
            _ => return Ok(None),
        };
        self.only_page(first, end).map(Some)
    }
}
