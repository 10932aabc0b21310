// Appends entries to a new Tessera POSIX log, a batch at a time, and prints the seconds that it took.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

// The shortest time between checkpoints that the POSIX log allows.
const checkpointInterval = 100 * time.Millisecond

func main() {
	folder := flag.String("folder", "", "where to make the log")
	entries := flag.Int("entries", 0, "how many entries to append")
	batch := flag.Int("batch", 0, "entries in a batch")
	entryBytes := flag.Int("bytes", 0, "bytes in an entry")
	flag.Parse()
	if *folder == "" || *entries < 1 || *batch < 1 || *entryBytes < 1 || *entries%*batch != 0 {
		log.Fatal("Give -folder, -bytes, -batch, and -entries that fill whole batches.")
	}

	ctx := context.Background()
	secret, _, err := note.GenerateKey(rand.Reader, "ledger.example.com/bench")
	check(err)
	signer, err := note.NewSigner(secret)
	check(err)
	driver, err := posix.New(ctx, posix.Config{Path: *folder})
	check(err)
	options := tessera.NewAppendOptions().
		WithCheckpointSigner(signer).
		WithCheckpointInterval(checkpointInterval).
		WithBatching(uint(*batch), time.Second)
	appender, shutdown, reader, err := tessera.NewAppender(ctx, driver, options)
	check(err)
	awaiter := tessera.NewPublicationAwaiter(ctx, reader.ReadCheckpoint, 5*time.Millisecond)
	data := make([]byte, *entries**entryBytes)
	_, err = rand.Read(data)
	check(err)

	start := time.Now()
	futures := make([]tessera.IndexFuture, *batch)
	for range *entries / *batch {
		for i := range futures {
			futures[i] = appender.Add(ctx, tessera.NewEntry(data[:*entryBytes]))
			data = data[*entryBytes:]
		}
		// This log gives an entry its index only when it is on the disk and in the tree.
		for _, future := range futures {
			_, err := future()
			check(err)
		}
	}
	last, _, err := awaiter.Await(ctx, futures[*batch-1])
	check(err)
	taken := time.Since(start)

	if last.Index != uint64(*entries-1) {
		log.Fatalf("The last of %d entries has index %d.", *entries, last.Index)
	}
	check(shutdown(ctx))
	fmt.Println(taken.Seconds())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
