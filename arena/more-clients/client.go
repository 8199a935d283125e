// Does each step with Go's default client: client STEP...
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func send(step string) (*http.Response, error) {
	url := os.Getenv("API_URL") + "/items"
	if strings.HasPrefix(step, "write") {
		return http.Post(url, "application/json", strings.NewReader(`{"name": "`+step+`"}`))
	}
	return http.Get(url + "/" + step)
}

func main() {
	for _, step := range os.Args[1:] {
		response, err := send(step)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != 200 {
			log.Fatal(response.Status, err)
		}
		response.Body.Close()
	}
}
