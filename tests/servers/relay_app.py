"""A Strawberry app with a Relay connection two levels down, and a mutation that can fail."""

from collections.abc import Iterable

import strawberry
from fastapi import FastAPI
from strawberry import relay
from strawberry.fastapi import GraphQLRouter


@strawberry.type
class Book(relay.Node):
    number: relay.NodeID[int]
    title: str


BOOKS: list[Book] = []


@strawberry.type
class Shelf:
    @relay.connection(relay.ListConnection[Book])
    def books(self) -> Iterable[Book]:
        return BOOKS


@strawberry.type
class Query:
    @strawberry.field
    def shelf(self) -> Shelf:
        return Shelf()


@strawberry.type
class Mutation:
    @strawberry.mutation
    def add_book(self, title: str) -> Book:
        if not title.strip():
            raise ValueError("A title is required")
        BOOKS.append(Book(number=len(BOOKS), title=title))
        return BOOKS[-1]


app = FastAPI()
app.include_router(GraphQLRouter(strawberry.Schema(Query, Mutation)), prefix="/graphql")


@app.get("/titles")
def titles() -> list[str]:
    return [book.title for book in BOOKS]
