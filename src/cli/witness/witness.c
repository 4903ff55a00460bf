/*
 * The other end of cli/witness.h. It starts with every signal blocked, and for each signal number
 * on its standard input, a socket, it takes that signal and answers with the sender's ID, or -1.
 */
#include <signal.h>
#include <unistd.h>

int main(void)
{
	int number;

	while (read(STDIN_FILENO, &number, sizeof(number)) == sizeof(number)) {
		siginfo_t info;
		sigset_t only;
		pid_t sender;

		sigemptyset(&only);
		sigaddset(&only, number);
		sender = sigtimedwait(&only, &info, &(struct timespec){ 0 }) > 0 ? info.si_pid : -1;
		if (write(STDIN_FILENO, &sender, sizeof(sender)) < 0)
			break;
	}
	return 0;
}
