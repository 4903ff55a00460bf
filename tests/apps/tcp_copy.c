/* tcp_copy receive|send ADDRESS PORT: an ordinary TCP program that copies its input across. */
#include <arpa/inet.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void copy(int from, int to)
{
	static char buffer[65536];
	ssize_t size, written;

	while ((size = read(from, buffer, sizeof(buffer))) > 0)
		for (ssize_t done = 0; done < size; done += written)
			if ((written = write(to, buffer + done, size - done)) <= 0)
				err(1, "write");
	if (size < 0)
		err(1, "read");
}

int main(int argc, char **argv)
{
	struct sockaddr_in in = { .sin_family = AF_INET };
	struct sockaddr *address = (struct sockaddr *)&in;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (argc != 4 || inet_pton(AF_INET, argv[2], &in.sin_addr) != 1)
		errx(2, "usage: tcp_copy receive|send ADDRESS PORT");
	in.sin_port = htons(strtol(argv[3], NULL, 10));
	if (strcmp(argv[1], "send") == 0) {
		if (connect(fd, address, sizeof(in)))
			err(1, "connect");
		copy(STDIN_FILENO, fd);
		shutdown(fd, SHUT_WR);
		copy(fd, STDOUT_FILENO); /* until the receiver has everything, and closes */
	} else {
		if (bind(fd, address, sizeof(in)) || listen(fd, 1) ||
		    (fd = accept(fd, NULL, NULL)) < 0)
			err(1, "accept");
		copy(fd, STDOUT_FILENO);
	}
	return close(fd) != 0;
}
