//! Finds out, from a list's first pages, how it is paged. A way is kept only if it brings new ids.

use crate::candidates::{Candidates, Grounds, counts_places};
use crate::doubts::Weight;
use crate::overlap::Recent;
use crate::records::find_volatile;
use crate::trial::Trial;
use crate::{Answer, End, Fetch, Page, PageError, Plan, Position, Reader, Style};

const SIZE_PARAMS: &str = "limit per_page page_size pageSize maxResults max_results $top";

/// The first page, and what is known from it.
pub(crate) struct First {
    pub(crate) answer: Answer,
    pub(crate) plan: Plan,
    pub(crate) count: usize,
    pub(crate) total: Option<u64>,
    pub(crate) recent: Recent,
}

impl<F: Fetch> Reader<F> {
    /// Returns the first page, and keeps the second if that was fetched to check a guess.
    pub(crate) async fn discover(&mut self) -> Result<Page, PageError<F::Error>> {
        if let Some(siblings) = self.siblings.clone() {
            return self.discover_among(&siblings).await;
        }
        let size = self.paging.size;
        let answer = self.fetch.fetch(self.requests.first(size)).await?;
        Ok(self.guess_paging(self.survey(answer, Plan { size, ..Plan::default() })?).await?.0)
    }

    /// The same, and any way of paging that was seen to work although it brought nothing more.
    pub(crate) async fn guess_paging(
        &mut self,
        mut first: First,
    ) -> Result<(Page, Option<Plan>), PageError<F::Error>> {
        if self.paging.style == Some(Style::Single) {
            return self
                .only_page(&first, Some(End::Stated))
                .map(|page| (Page { total: None, ..page }, None));
        }
        if let Some(larger) = self.with_larger_pages(&first).await? {
            first = larger;
        }
        let (mut evidence, candidates) = {
            let page = self.open(&first.answer, &Position::start_of(first.plan.clone()))?;
            let evidence = self.weigh(&page);
            let candidates =
                Candidates::of(&page, &self.requests, &self.paging, evidence.has_signs());
            (evidence, candidates)
        };
        let is_short = (first.count as u64) < self.position.longest_page;
        if is_short && !evidence.has_leads() && evidence.has_no_cursor() {
            evidence.stated_end =
                evidence.stated_end.or(evidence.likely_end).or(Some(End::Unpaged));
        }
        let candidates = if evidence.stated_end.is_some() { Vec::new() } else { candidates };
        if first.plan.id.is_none() && first.count > 0 && !candidates.is_empty() {
            first = self.with_volatile_members(first).await?;
        }
        let (mut exhausted, mut empty) = (None, Vec::new());
        for candidate in candidates {
            match self.try_candidate(&first, &candidate).await? {
                Trial::Works(pages) => {
                    self.ahead = Some(pages.1);
                    return Ok((pages.0, None));
                }
                Trial::Exhausted(plan) => {
                    exhausted = Some(*plan);
                    break;
                }
                Trial::Empty => empty.push(candidate),
                Trial::Rejected(_, why) if candidate.grounds == Grounds::Named => {
                    evidence.add(
                        Weight::Hint,
                        format!("paging by {} was refused ({why})", candidate.style),
                    );
                }
                _ => {}
            }
        }
        // A name that other APIs use may be a filter here, which would leave the page empty too.
        empty
            .retain(|candidate| candidate.grounds != Grounds::Usual || evidence.is_only_a_cursor());
        if let Some(candidate) = empty.first().filter(|_| exhausted.is_none())
            && self.passes_over_unknown_parameters(&first).await?
        {
            let (style, more) = (candidate.style.clone(), candidate.more.clone());
            exhausted = Some(Plan { style, more, ..first.plan.clone() });
        }
        let is_exhausted = exhausted.is_some();
        if !is_exhausted && evidence.has_only_hints() && self.leads_on_when_short(&first).await? {
            evidence.likely_end = Some(End::NoNext);
        }
        let (end, doubt) = match evidence.conclude(is_exhausted) {
            Ok(end) => (Some(end), None),
            Err(doubt) => (None, Some(doubt)),
        };
        self.doubt = doubt;
        Ok((self.only_page(&first, end)?, exhausted))
    }

    /// Many APIs leave out the cursor on the last page. If half of the first page comes with a way
    /// on, this is one of them, and the whole page had none because it was the last.
    async fn leads_on_when_short(&self, first: &First) -> Result<bool, PageError<F::Error>> {
        let half = first.count / 2;
        let asked = self.requests.size_parameter().map(|it| it.path);
        let stated = asked.iter().chain(&self.paging.size_param).map(String::as_str);
        for param in stated.chain(SIZE_PARAMS.split(' ')).filter(|_| half > 0) {
            let request = || {
                let mut request = self.requests.first(None);
                request.set(param, &half.to_string(), true);
                request
            };
            let Ok(answer) = self.guess(request).await? else { continue };
            let page = self.open(&answer, &Position::start_of(first.plan.clone()));
            if let Some(page) = page.ok().filter(|page| page.records.len() == half) {
                return Ok(self.weigh(&page).has_leads());
            }
        }
        Ok(false)
    }

    pub(crate) fn survey(&self, answer: Answer, known: Plan) -> Result<First, PageError<F::Error>> {
        let mut plan = self.open(&answer, &Position::start_of(known))?.plan;
        plan.skipped = self.skipped_by_url(plan.full_page);
        self.first_under(answer, plan)
    }

    fn first_under(&self, answer: Answer, plan: Plan) -> Result<First, PageError<F::Error>> {
        let mut recent = Recent::default();
        let page = self.read(&answer, &Position::start_of(plan.clone()), &recent)?;
        recent.add(&page.keys, page.keys.len());
        Ok(First { answer, plan, count: page.keys.len(), total: page.total, recent })
    }

    /// How many records lie before the page that the list's own request asks for.
    fn skipped_by_url(&self, page_size: u64) -> u64 {
        let numbers =
            self.requests.parameters().into_iter().filter(|it| counts_places(it.words.as_str()));
        let skipped =
            numbers.filter_map(|it| match (it.words.last(), it.value.parse::<u64>().ok()?) {
                ("offset" | "skip", offset) => Some(offset),
                ("page", number) => Some(number.saturating_sub(1).saturating_mul(
                    self.requests.asked_size().unwrap_or(page_size).min(page_size.max(1)),
                )),
                _ => None,
            });
        skipped.max().unwrap_or(0)
    }

    pub(crate) fn only_page(
        &self,
        first: &First,
        end: Option<End>,
    ) -> Result<Page, PageError<F::Error>> {
        let mut page = self.read_first(first, first.plan.clone())?;
        page.next.end = end;
        Ok(page)
    }

    pub(crate) fn read_first(
        &self,
        first: &First,
        plan: Plan,
    ) -> Result<Page, PageError<F::Error>> {
        self.read(&first.answer, &Position::start_of(plan), &Recent::default())
    }

    /// Records with no id are known by their content, so what changes by itself must be left out.
    async fn with_volatile_members(&self, first: First) -> Result<First, PageError<F::Error>> {
        let again = self.fetch.fetch(self.requests.first(first.plan.size)).await?;
        let start = Position::start_of(first.plan.clone());
        let [before, after] =
            [&first.answer, &again].map(|answer| self.read(answer, &start, &Recent::default()));
        let volatile = find_volatile(&before?.records, &after?.records);
        self.first_under(first.answer, Plan { volatile, ..first.plan })
    }

    /// The first page again, at a larger size if one is accepted. Changing the size further on
    /// could skip records, since a cursor may be a page's number.
    async fn with_larger_pages(&self, first: &First) -> Result<Option<First>, PageError<F::Error>> {
        let count = first.count as u64;
        let is_worth_it = {
            let page = self.open(&first.answer, &Position::start_of(first.plan.clone()))?;
            let is_chosen = page.plan.size.is_some()
                || self.paging.body.is_some()
                || self.requests.asked_size().is_some();
            let likeliest =
                Candidates::of(&page, &self.requests, &self.paging, false).into_iter().next();
            let has_cursor = likeliest.is_some_and(|it| matches!(it.style, Style::Cursor { .. }));
            // The extra request is worth it only if it saves several.
            let is_long = self.total_of(&page).map_or(count >= 20, |total| total > 5 * count);
            !is_chosen && has_cursor && is_long && self.weigh(&page).stated_end.is_none()
        };
        for size in self.fetch.page_sizes().iter().filter(|size| is_worth_it && **size >= 2 * count)
        {
            if let Ok(answer) = self.guess(|| self.requests.first(Some(*size))).await? {
                return Ok(self
                    .survey(answer, Plan { size: Some(*size), ..Plan::default() })
                    .ok()
                    .filter(|larger| larger.count > first.count));
            }
        }
        Ok(None)
    }
}
