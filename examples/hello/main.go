// Hello prints the page at a URL.
package main

import (
	"io"
	"log"
	"os"

	"github.com/httpretry/httpretry"
)

func main() {
	client := httpretry.NewClient() // an ordinary *http.Client
	resp, err := client.Get(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	log.Println(resp.Status) // the last attempt's, so check it as usual
	if _, err := io.Copy(os.Stdout, resp.Body); err != nil {
		log.Print(err)
	}
}
