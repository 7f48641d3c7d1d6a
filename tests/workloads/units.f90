! Writes a file of each kind of Fortran unit, and reads it back whole.
program units
  implicit none
  integer :: i, unit, values(100)
  values = 7

  open (newunit=unit, file='formatted', status='new')
  write (unit, '(i9)') (i, i=1, 5000)
  close (unit)
  open (newunit=unit, file='formatted', status='old')
  read (unit, '(i9)') (values(1), i=1, 5000)
  close (unit)

  open (newunit=unit, file='unformatted', form='unformatted', status='new')
  do i = 1, 50
    write (unit) values
  end do
  close (unit)
  open (newunit=unit, file='unformatted', form='unformatted', status='old')
  do i = 1, 50
    read (unit) values
  end do
  close (unit)

  open (newunit=unit, file='stream', access='stream', status='new')
  write (unit) (values, i=1, 50)
  close (unit)
  open (newunit=unit, file='stream', access='stream', status='old')
  read (unit) (values, i=1, 50)
  close (unit)

  open (newunit=unit, file='direct', access='direct', recl=400, status='new')
  do i = 1, 50
    write (unit, rec=i) values
  end do
  close (unit)
  open (newunit=unit, file='direct', access='direct', recl=400, status='old')
  do i = 1, 50
    read (unit, rec=i) values
  end do
  close (unit)

  print '(a)', 'done'
end program units
