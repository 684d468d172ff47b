package lazyinit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// dataLink is the link that the kubelet swaps to update a volume atomically.
	dataLink      = "..data"
	maxDirBytes   = 4 << 20
	maxDirEntries = 1024
)

var errSwapped = errors.New("the volume was updated while it was read")

// FromDir returns a source that reads a mounted Secret, ConfigMap or projected
// volume. It polls as [FromFunc] does. Each file is a key, named by its
// slash-separated path below dir. A missing or empty directory gives
// [ErrNoCredentials]. One with more than 1,024 entries or 4 MiB is refused.
//
// The kubelet updates a volume by swapping its ..data link. FromDir never mixes keys
// from before and after a swap. A directory without that link is read file by file,
// so it has no such guarantee. Volumes and files that are mounted below dir are read
// too. The kubelet never updates a subPath mount.
func FromDir(dir string, interval time.Duration) Source {
	if dir == "" {
		return misusedSource("FromDir: dir is empty")
	}
	return polled("FromDir", "directory "+dir, func(ctx context.Context) (map[string][]byte, error) {
		return readGeneration(ctx, dir, os.ReadDir)
	}, interval)
}

type listFunc = func(dir string) ([]fs.DirEntry, error)

func readGeneration(ctx context.Context, dir string, list listFunc) (map[string][]byte, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: the directory does not exist", ErrNoCredentials)
	case err != nil:
		return nil, err
	case !info.IsDir():
		return nil, errors.New("it is a file; give the directory that holds it")
	}
	for ctx.Err() == nil {
		files := dirReader{list: list, data: map[string][]byte{}}
		switch err := files.readVolume(dir, ""); err {
		case nil:
			return files.data, nil
		case errSwapped: // Read it again.
		default:
			// The error quotes no file, so it need not be searched for what was read.
			return nil, err
		}
	}
	return nil, ctx.Err()
}

type dirReader struct {
	list           listFunc
	data           map[string][]byte
	entries, bytes int64
}

// readVolume reads a directory, which may be a volume of its own.
func (r *dirReader) readVolume(dir, prefix string) error {
	link := filepath.Join(dir, dataLink)
	before, _ := os.Readlink(link) // It is empty unless dir is a volume.
	var err error
	if before != "" {
		err = r.readEntries(link, prefix, false)
	}
	// The links in a volume lead to the files that were just read. Its other entries
	// have been mounted inside it.
	err = cmp.Or(err, r.readEntries(dir, prefix, before != ""))
	// What was read across a swap may be mixed or incomplete.
	if after, _ := os.Readlink(link); after != before {
		return errSwapped
	}
	return err
}

func (r *dirReader) readEntries(dir, prefix string, skipLinks bool) error {
	entries, err := r.list(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		// A key may start with one dot. Names that start with two are the kubelet's own.
		if strings.HasPrefix(entry.Name(), "..") || skipLinks && entry.Type() == fs.ModeSymlink {
			continue
		}
		if r.entries++; r.entries > maxDirEntries {
			return fmt.Errorf("it has more than %d entries; give a directory that holds only credentials", maxDirEntries)
		}
		read := r.readFile
		if entry.IsDir() {
			read = r.readVolume
		}
		if err := read(filepath.Join(dir, entry.Name()), keyPath(prefix, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (r *dirReader) readFile(name, key string) error {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil // It is a dangling link, such as an editor's lock.
	case err != nil || !info.Mode().IsRegular():
		return err // Other files are skipped, since opening a pipe would block.
	}
	if r.bytes += info.Size(); r.bytes > maxDirBytes {
		return fmt.Errorf("it holds more than %d MiB; give a directory that holds only credentials", maxDirBytes>>20)
	}
	r.data[key], err = os.ReadFile(name)
	return err
}
